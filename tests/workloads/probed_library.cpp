extern "C" long library_sum(long left, unsigned char right) { return left + right; }
