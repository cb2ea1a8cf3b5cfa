// Stands in for Python's pyconfig.h, which describes the machine that builds and not the target.
// The stable ABI needs only these few facts, and every target has 64 bits.
#pragma once

#include <sys/types.h>

#define HAVE_SSIZE_T 1
#define HAVE_WCHAR_H 1
#define SIZEOF_INT 4
#define SIZEOF_LONG __SIZEOF_LONG__
#define SIZEOF_LONG_LONG 8
#define SIZEOF_SIZE_T 8
#define SIZEOF_VOID_P 8
#define SIZEOF_WCHAR_T __SIZEOF_WCHAR_T__

#if defined(_WIN32)
#define HAVE_DECLSPEC_DLL
#define Py_ENABLE_SHARED 1
#define NT_THREADS
#else
#define HAVE_PTHREAD_H 1
#endif
