#include "text.h"

#include "files.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

/* Each token's JSON string, after its opening quote. */
static const char *spellings[VOCABULARY];

void readVocabulary(const char *path) {
  size_t size = 0;
  const char *file = mapFile(path, &size), *text = copyJson(file, size);
  do {
    const char *key = text + 1, *colon = skipValue(key);
    char *end = NULL;
    long id = *key == '"' && *colon == ':' ? strtol(colon + 1, &end, 10) : -1;
    if (id < 0 || id >= VOCABULARY || end == colon + 1)
      errx(1, "%s is not this model's vocab.json", path);
    spellings[id] = key + 1;
    text = end;
  } while (*text == ',');
}

/* One character of a JSON string. A token's are all below 0x800. */
static unsigned takeCharacter(const char **text) {
  unsigned character = (unsigned char)*(*text)++;
  int length = 0;
  if (character == '\\' && sscanf(*text, "u%4x%n", &character, &length) == 1)
    *text += length;
  else if (character == '\\')
    character = *(*text)++;
  else if (character >= 0xC0 && **text != '"')
    character = (character & 0x1F) << 6 | (*(*text)++ & 0x3F);
  return character;
}

/* The tokenizer writes a printable byte as itself, and numbers the others from
   0x100: those up to the space, then 0x7F to 0xA0, and then 0xAD. */
static int toByte(unsigned character) {
  unsigned index = character - 0x100;
  if (character < 0x100)
    return character;
  return index <= ' ' ? index : index < 67 ? index - 33 + 0x7F : 0xAD;
}

void printToken(long id) {
  const char *text = spellings[id];
  if (!text)
    printf("%ld ", id);
  while (text && *text && *text != '"')
    putchar(toByte(takeCharacter(&text)));
  fflush(stdout);
}
