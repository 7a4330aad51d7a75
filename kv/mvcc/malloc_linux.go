package mvcc

// Pebble keeps its blocks and write buffers in C's heap. Left to itself, glibc gives each thread a heap of its
// own, and puts large buffers there too. What one frees the others cannot use, which doubled Pebble's memory.

/*
#include <malloc.h>

// A constructor runs before Go starts its threads.
__attribute__((constructor)) static void share_heaps(void) {
#ifdef __GLIBC__
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, 1 << 20);
	mallopt(M_TRIM_THRESHOLD, 8 << 20);
#endif
}
*/
import "C"
