extern "C" int blas_one();
extern "C" int one() { return blas_one(); }
