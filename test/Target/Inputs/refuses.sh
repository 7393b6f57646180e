#!/bin/sh
# Runs a command that must end with status 1, and prints all that it said.
"$@" 2>&1
test $? -eq 1
