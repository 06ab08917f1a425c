// Calls the export of `mixed.uop` as an application would. It reads its inputs from standard input, writes the results
// to standard output, and says on standard error what each call gave.
#include "mixed.h"
#include <cstdio>
#include <cstdlib>
#include <initializer_list>

const int64_t N = 9;
static struct { float x[N * 40], weights[40 * 40], size; int32_t row[2]; } in;
static float results[2][N * 40];

#if defined(MPS)
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <vector>

struct Tensors {
    std::vector<AtenTensorHandle> all;
    ~Tensors() { for (auto tensor : all) if (tensor) aoti_torch_delete_tensor_object(tensor); }

    AtenTensorHandle make(void *data, int64_t rows, int32_t dtype) {
        int64_t sizes[] = {rows, 40}, strides[] = {rows == 2 ? 1 : 40, 1};
        int32_t device = data ? aoti_torch_device_type_cpu() : aoti_torch_device_type_mps();
        aoti_torch_create_tensor_from_blob(data, rows == 2 ? 1 : 2, sizes, strides, 0, dtype, device, 0, &all.emplace_back());
        return all.back();
    }

    AtenTensorHandle upload(void *data, int64_t rows, int32_t dtype = aoti_torch_dtype_float32()) {
        AtenTensorHandle tensor = make(nullptr, rows, dtype);
        return aoti_torch_copy_(tensor, make(data, rows, dtype), 0), tensor;
    }
};

int call(int64_t n, bool) {
    Tensors tensors;
    AtenTensorHandle out[2] = {}, row = tensors.upload(in.row, 2, aoti_torch_dtype_int32());
    int status = mixed_run(tensors.upload(in.x, n), tensors.upload(in.weights, 40), in.size, row, out, out + 1);
    for (int number = 0; number < 2 && status == UPAT_OK; number++) {
        tensors.all.push_back(out[number]);
        aoti_torch_copy_(tensors.make(results[number], n, aoti_torch_dtype_float32()), out[number], 0);
    }
    return status;
}
#elif defined(METAL)
extern "C" void *objc_msgSend(const void *object, const char *selector, ...);

int call(int64_t n, bool gives_scratch) {
    // The double knows its device and its queue by these names.
    mixed_sizes sizes = {};
    auto make = [](size_t bytes) { return objc_msgSend("device", "newBufferWithLength:options:", bytes, size_t{0}); };
    auto upload = [&](const auto &from) { void *buffer = make(sizeof from); return __builtin_memcpy(objc_msgSend(buffer, "contents"), &from, sizeof from), buffer; };
    void *scratch = mixed_plan(n, in.size, &sizes) == UPAT_OK && gives_scratch ? make(sizes.scratch_bytes) : nullptr;
    void *x = upload(in.x), *weights = upload(in.weights), *row = upload(in.row), *out[] = {upload(results[0]), upload(results[1])};
    if (n > 0 && mixed_run(n, x, row, in.size, row, out[0], out[1], nullptr, 0, (void *)"queue") != UPAT_BAD_ARGUMENT) return -1;
    int status = mixed_run(n, x, weights, in.size, row, out[0], out[1], scratch, sizes.scratch_bytes, (void *)"queue");
    for (int number : {0, 1}) __builtin_memcpy(results[number], objc_msgSend(out[number], "contents"), sizeof *results);
    for (void *buffer : {x, weights, row, out[0], out[1], scratch}) objc_msgSend(buffer, "release");
    return status;
}
#elif defined(CUDA)
extern "C" int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxPushCurrent_v2(void *), cuMemAlloc_v2(char **, size_t),
    cuMemFree_v2(char *), cuStreamCreate(void **, unsigned), cuStreamSynchronize(void *), cuStreamDestroy_v2(void *);

int call(int64_t n, bool gives_scratch) {
    // The double's memory is the host's.
    void *context, *stream;
    char *x, *weights, *row, *out, *scratch = nullptr;
    mixed_sizes sizes = {};
    cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxPushCurrent_v2(context), cuStreamCreate(&stream, 0);
    if (mixed_plan(n, in.size, &sizes) == UPAT_OK && gives_scratch) cuMemAlloc_v2(&scratch, sizes.scratch_bytes);
    auto upload = [](char **to, const auto &from) { cuMemAlloc_v2(to, sizeof from), __builtin_memcpy(*to, &from, sizeof from); };
    upload(&x, in.x), upload(&weights, in.weights), upload(&row, in.row), upload(&out, results);
    int status = mixed_run(n, (float *)x, (float *)weights, in.size, (int32_t *)row, (float *)out, (float *)out + N * 40, scratch, sizes.scratch_bytes, stream);
    cuStreamSynchronize(stream), __builtin_memcpy(results, out, sizeof results), cuStreamDestroy_v2(stream);
    for (char *memory : {x, weights, row, out, scratch}) if (memory) cuMemFree_v2(memory);
    return status;
}
#else
int call(int64_t n, bool gives_scratch) {
    mixed_sizes sizes = {};
    if (mixed_plan(n, in.size, &sizes) == UPAT_OK && (sizes.out_[0] != n || sizes.out1_[1] != 40)) return -1;
    void *scratch = gives_scratch ? aligned_alloc(128, sizes.scratch_bytes) : nullptr;
    if (scratch && mixed_run(n, in.x, in.weights, in.size, in.row, results[0], results[1], scratch, 1) != UPAT_BAD_ARGUMENT) return -1;
    int status = mixed_run(n, in.x, in.weights, in.size, in.row, results[0], results[1], scratch, sizes.scratch_bytes);
    return free(scratch), status;
}
#endif

int main() {
    auto report = [](int status) { fprintf(stderr, "status %d %s\n", status, status ? mixed_error() : ""); };
    if (fread(&in, sizeof in, 1, stdin) != 1) return 1;
    for (bool gives_scratch : {false, true}) report(call(N, gives_scratch)), fwrite(results, sizeof results, 1, stdout);
    report(call(0, false));
    in.row[1] = 1, report(call(N, false));
}
