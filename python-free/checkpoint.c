/* A safetensors file is the header's length in 8 bytes, a JSON header such as
   {"w": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}}, and the
   data. */

#include "checkpoint.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LengthBytes = 8, MaxHeaderBytes = 100000000 };

/* Past the JSON value or key at `text`: at the comma, colon or bracket after
   it, or at the end of a header that is cut short. */
static const char *skipValue(const char *text) {
  size_t depth = 0;
  int inString = 0;
  for (; *text; ++text) {
    if (*text == '"')
      inString = !inString;
    else if (inString)
      text += *text == '\\' && text[1];
    else if (strchr("{[", *text))
      ++depth;
    else if (depth == 0 && strchr(",:}]", *text))
      break;
    else if (strchr("}]", *text))
      --depth;
  }
  return text;
}

static void removeSpaces(char *json) {
  char *kept = json;
  int inString = 0;
  for (; *json; ++json) {
    if (*json == '\\' && json[1])
      *kept++ = *json++;
    else if (*json == '"')
      inString = !inString;
    else if (!inString && strchr(" \t\r\n", *json))
      continue;
    *kept++ = *json;
  }
  *kept = 0;
}

/* The value of `key` in the object at `text`, or NULL. */
static const char *findMember(const char *text, const char *key) {
  size_t length = strlen(key);
  if (*text != '{')
    return NULL;
  do {
    const char *colon = skipValue(++text);
    if (*colon != ':')
      return NULL;
    if ((size_t)(colon - text) == length + 2 && !memcmp(text + 1, key, length))
      return colon + 1;
    text = skipValue(colon + 1);
  } while (*text == ',');
  return NULL;
}

/* Where the last tensor ends, from the start of the data. */
static uint64_t findEnd(const char *text) {
  uint64_t last = 0;
  while (*text == '{' || *text == ',') {
    const char *colon = skipValue(text + 1);
    if (*colon != ':')
      break;
    const char *offsets = findMember(colon + 1, "data_offsets");
    const char *comma =
        offsets && *offsets == '[' ? skipValue(offsets + 1) : "";
    uint64_t end = *comma == ',' ? strtoull(comma + 1, NULL, 10) : 0;
    last = end > last ? end : last;
    text = skipValue(colon + 1);
  }
  return last;
}

static void expectMember(const char *name, const char *record, const char *key,
                         const char *wanted, const char *wayOut) {
  const char *value = findMember(record, key);
  int length = value ? (int)(skipValue(value) - value) : 0;
  if (!value || length != (int)strlen(wanted) ||
      memcmp(value, wanted, length) != 0)
    errx(1, "%s has %s %.*s, but must have %s; %s", name, key, length,
         value ? value : "", wanted, wayOut);
}

/* NULL if this file does not have the tensor. */
static uint16_t *readFromFile(const char *path, const char *name,
                              const char *shape, size_t bytes) {
  FILE *file = fopen(path, "rb");
  if (!file)
    err(1, "%s", path);
  uint64_t length = 0;
  if (fread(&length, LengthBytes, 1, file) != 1 || length > MaxHeaderBytes)
    errx(1, "%s is not a safetensors file", path);
  char *header = calloc(length + 1, 1);
  if (!header || fread(header, 1, length, file) != length)
    errx(1, "%s ends within its header; download it again", path);
  removeSpaces(header);
  /* With bytes lost or added, every tensor after them has moved. */
  if (fseek(file, 0, SEEK_END) != 0 ||
      (uint64_t)ftell(file) - LengthBytes - length != findEnd(header))
    errx(1, "%s is not as long as its header says; download it again", path);

  uint16_t *data = NULL;
  const char *record = findMember(header, name);
  if (record) {
    expectMember(name, record, "dtype", "\"BF16\"", "convert the checkpoint");
    expectMember(name, record, "shape", shape,
                 "build with this model's HIDDEN_SIZE and INTERMEDIATE_SIZE");
    const char *offsets = findMember(record, "data_offsets");
    char *comma = NULL;
    uint64_t start =
        offsets && *offsets == '[' ? strtoull(offsets + 1, &comma, 10) : 0;
    data = malloc(bytes);
    if (!data)
      err(1, "%s", name);
    if (!comma || *comma != ',' || start > INT64_MAX / 2 ||
        strtoull(comma + 1, NULL, 10) != start + bytes ||
        fseek(file, (long)(LengthBytes + length + start), SEEK_SET) != 0 ||
        fread(data, 1, bytes, file) != bytes)
      errx(1, "%s: the data of %s is damaged; download it again", path, name);
  }
  free(header);
  fclose(file);
  return data;
}

uint16_t *readTensor(char *const *paths, int numPaths, const char *name,
                     size_t rows, size_t columns) {
  char shape[48];
  if (rows)
    snprintf(shape, sizeof shape, "[%zu,%zu]", rows, columns);
  else
    snprintf(shape, sizeof shape, "[%zu]", columns);
  size_t bytes = (rows ? rows : 1) * columns * sizeof(uint16_t);
  for (int index = 0; index < numPaths; ++index) {
    uint16_t *data = readFromFile(paths[index], name, shape, bytes);
    if (data)
      return data;
  }
  errx(1,
       "the checkpoint has no tensor %s; check the layer's number, and give "
       "all of the shards",
       name);
}
