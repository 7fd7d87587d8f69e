int blas_one(void);
