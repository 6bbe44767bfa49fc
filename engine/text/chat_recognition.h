/* chat_recognition.h: which chat format a model's template is. Templates that look alike can differ
 * by one newline, and one format is published in many spellings, so a template is known by what it
 * writes for a set of trial conversations. */
#ifndef TEXT_CHAT_RECOGNITION_H
#define TEXT_CHAT_RECOGNITION_H
#include "engine/text/chat_format.h"

/* Fails if the folder has no template, or one that no format matches. A template gets no clock, so
 * that a run can be repeated: Llama 3.2's then writes its fallback date, which is Llama 3.1's. */
bool chat_recognise(const ChatFormat **out, const char *model_dir, bool thinking, Error *err);

#endif
