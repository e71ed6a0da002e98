long library_calls = 0;

extern "C" long library_sum(long left, unsigned char right) {
  ++library_calls;
  return left + right;
}
