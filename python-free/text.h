/* Tokens as text, by the vocab.json of a byte-level BPE tokenizer. */

#ifndef GENERATE_TEXT_H
#define GENERATE_TEXT_H

/* Ends the program with the reason if it cannot. */
void readVocabulary(const char *path);

/* Prints the token's text or, if no vocabulary has it, its id. */
void printToken(long id);

#endif /* GENERATE_TEXT_H */
