const char* version(void) { return PADDLE_VERSION; }
