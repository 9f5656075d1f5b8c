#include "entry.hpp"

int main(int argc, char** argv) { return treadle_main(argc, argv, nullptr); }
