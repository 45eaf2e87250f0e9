"""Tests of the built binary, from outside: real processes, sockets, files and stock clients."""
