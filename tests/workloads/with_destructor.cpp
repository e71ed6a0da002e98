// A library that counts how often its destructor runs, in the variable that it is given.

extern "C" {
int* destructions = nullptr;
}

namespace {

[[gnu::destructor]] void count_destruction() { ++*destructions; }

}  // namespace
