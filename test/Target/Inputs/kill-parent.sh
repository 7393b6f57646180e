#!/bin/sh
# Plays the C compiler, to kill kernel-compile when it has written most of its files.
kill -KILL "$PPID"
