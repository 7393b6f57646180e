/* Files, and as much of JSON as their contents need. */

#ifndef GENERATE_FILES_H
#define GENERATE_FILES_H

#include <stddef.h>

/* Ends the program with the reason if it cannot. */
const char *mapFile(const char *path, size_t *size);

/* A copy of some JSON without its white space, which the others need. */
char *copyJson(const char *text, size_t size);

/* Past the value or key at `text`: at the comma, colon or bracket after it, or
   at the end of JSON that is cut short. */
const char *skipValue(const char *text);

/* The value of `key` in the object at `text`, or an empty string. */
const char *findMember(const char *text, const char *key);

#endif /* GENERATE_FILES_H */
