
// The assembler reads the weights, so this folder must be among the include folders.
#ifdef __APPLE__
asm(".const\n.balign 128\n@NAME@_weights:\n.incbin \"@NAME@.weights\"\n.text");
#else
asm(".pushsection .rodata\n.balign 128\n@NAME@_weights:\n.incbin \"@NAME@.weights\"\n.popsection");
#endif
extern "C" __attribute__((visibility("hidden"))) char weights[] asm("@NAME@_weights");
