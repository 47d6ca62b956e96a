/* Finds features in a tf.train.Example that is laid out as TensorFlow and protobuf write one. */
#pragma once

#include "bytes.h"

/* Fills `lists` with the BytesList of each of the `count` names. False if one is absent, doubled or of
 * another type, or if anything in the payload is unusual: protobuf is the judge of all that. */
bool find_bytes_lists(Bytes payload, const Bytes *names, size_t count, Bytes *lists);

/* Takes the next value off a list that was found. False at its end. */
bool take_value(Bytes *list, Bytes *value);
