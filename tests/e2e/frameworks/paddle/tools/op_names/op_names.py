print("#define OPS 1")
