// Spellings that nvcc takes because GCC does.
#pragma once
#define __asm asm
#define __asm__ asm
#define __volatile volatile
#define __volatile__ volatile
#define __alignof__ alignof
#define __extension__
#define register
