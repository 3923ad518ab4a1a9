about: base, with a C and C++ compiler
extends: base
debian: [gcc, g++, make, libc6-dev, python3-dev]
