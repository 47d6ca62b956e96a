/* Texts as BytesLists, and picking one, so that the others need never become Python strings. */
#pragma once

#include "bytes.h"

/* The text at `draw` modulo their number, of the first `among` texts, or of that many with the fewest
 * characters; 0 is all of them. An empty list gives an empty text. False if lengths matter and a text is not
 * UTF-8, or there are unusually many. */
bool choose_text(Bytes list, bool shortest_first, uint64_t among, uint64_t draw, Bytes *chosen);

/* Writes the texts between a cell's separators as a BytesList, without the empty ones. Returns its size, which is
 * all that it does if `out` is NULL. */
size_t write_list(Bytes cell, uint8_t separator, uint8_t *out);
