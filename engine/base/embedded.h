/* embedded.h: puts a text file of the source tree into the program. The source that does so must be
 * named to twinroll_embed in CMake, which also rebuilds it when the file changes. */
#ifndef BASE_EMBEDDED_H
#define BASE_EMBEDDED_H

/* Defines the string `name`. `path` starts from the project's root. */
#define EMBEDDED_TEXT(name, path)                                                                  \
    __asm__(".pushsection .rodata\n.globl " #name "\n" #name ":\n.incbin \"" TWINROLL_SOURCE_DIR   \
            "/" path "\"\n.byte 0\n.popsection");                                                  \
    extern const char(name)[]

#endif
