/* template.h: a chat format as a Jinja template, for a run that named its format in chat.format
 * because the model's own template was missing or another. */
#ifndef EXPORT_TEMPLATE_H
#define EXPORT_TEMPLATE_H

/* For the caller to free. `format_name` is one that chat_load has accepted, but not "auto". */
char *template_of_format(const char *format_name);

#endif
