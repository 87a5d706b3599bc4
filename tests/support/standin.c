// A stand-in for libcuda, built against the real cuda.h. It runs no GPU code. It keeps the driver's
// rules (a current context, launch limits, fork) and writes what it is asked as lines of JSON.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

// Set by the tests.
int standin_version = 13000, standin_init_status, standin_load_status, standin_busy, standin_fault;
int standin_gpu_count = 2, standin_gpus[4] = {90, 90}, standin_quiet;
// A thread and a stream whose events have not passed, whatever `standin_busy` says.
int standin_busy_thread, standin_busy_stream;
void *standin_linked;  // the cubin that its JIT compiler gives back
int standin_linked_size;
// Computes what a launch would, for the kernels that support/host_kernels.cpp has, and returns the
// error if it faults. A child process takes it from the library that STANDIN_RUNNER names.
int (*standin_runner)(const char *symbol, unsigned blocks, unsigned threads, int bound,
                      void **arguments);
// Read by the tests.
int standin_modules, standin_allocations, standin_streams, standin_events, standin_inits;
int standin_graphs;

struct CUctx_st {
    int device;
    size_t stack;
    int is_green;
} contexts[4] = {{0}, {1}, {2}, {3}}, green_contexts[2] = {{0, .is_green = 1}, {1, .is_green = 1}};
struct CUuserObject_st {
    CUhostFn destroy;
    void *data;
    int references;
};
struct CUgraph_st {  // also serves as its executable form
    cuuint64_t id;
    CUuserObject held;
    int launches, broken;
};
static struct {
    CUstream stream;
    CUgraph graph;
} capture;
struct CUevent_st {
    CUstream stream;
    pid_t thread;  // that recorded it
    double microseconds;
};
struct CUfunc_st {
    char *name;
    CUmodule module;
    CUfunction next;
    int registers, shared, bound, max_dynamic, carveout, large_clusters, count, sizes[1024];
};
struct CUmod_st {
    char *image, *globals;
    CUcontext context;
    CUfunction functions;
    int id;
};

enum { VARIABLE_BYTES = 4096 };

static __thread CUcontext stack[16];
static __thread int depth;
static pid_t owner;
static int faulted, module_ids;
static int held;  // whether a host function keeps the streams waiting, which it does until a wait
static char *trace;
static size_t trace_size;
static FILE *trace_file;
static pthread_mutex_t trace_lock = PTHREAD_MUTEX_INITIALIZER;

#define STARTED \
    if (owner != getpid()) return CUDA_ERROR_NOT_INITIALIZED
#define CURRENT                                    \
    STARTED;                                       \
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT; \
    if (faulted) return faulted
#define SM standin_gpus[stack[depth - 1]->device]

// A green context's default stream is noted as GREEN_STREAM of standin.py.
#define NAMED(stream) (!(stream) && stack[depth - 1]->is_green ? (CUstream)0xEE : (stream))

static CUresult note(const char *format, ...) {
    if (standin_quiet) return CUDA_SUCCESS;
    va_list values;
    va_start(values, format);
    pthread_mutex_lock(&trace_lock);
    if (!trace_file) trace_file = open_memstream(&trace, &trace_size);
    vfprintf(trace_file, format, values);
    fputc('\n', trace_file);
    pthread_mutex_unlock(&trace_lock);
    va_end(values);
    return CUDA_SUCCESS;
}

// Each stream has a clock. An event adds 1 microsecond to it, and starting a kernel or a graph 1.5.
// An empty kernel runs for 0.5, and others longer: for each block, and the further that a block's
// size is from 128 threads.
static double *clock_of(CUstream stream) {
    static double clocks[4094];
    return &clocks[stream ? 1 + (size_t)stream % 4093 : 0];
}
static double duration_of(const CUlaunchConfig *c, CUfunction function) {
    return 0.5 + (function->count ? c->gridDimX + abs((int)c->blockDimX - 128) / 8.0 : 0);
}

// What was noted since the last call.
const char *standin_trace(void) {
    static char *given;
    free(given);
    given = NULL;
    if (!trace_file) return "";
    fclose(trace_file);
    trace_file = NULL;
    return given = trace;
}

void standin_reset(void) { owner = faulted = depth = held = 0, standin_runner = NULL; }
int standin_context_depth(void) { return depth; }
void standin_set_device(int device) { stack[depth - 1] = &contexts[device]; }  // as cudaSetDevice
void standin_push_green(int device) { stack[depth++] = &green_contexts[device]; }

CUresult cuInit(unsigned flags) {
    standin_inits++;
    if (standin_init_status) return standin_init_status;
    if (!owner) owner = getpid();
    if (getenv("STANDIN_RUNNER"))
        standin_runner = dlsym(dlopen(getenv("STANDIN_RUNNER"), RTLD_NOW), "run_on_host");
    STARTED;
    return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int *version) { return *version = standin_version, 0; }
CUresult cuGetErrorName(CUresult code, const char **name) {
    *name = code == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR_OTHER";
    return 0;
}
CUresult cuGetErrorString(CUresult code, const char **text) { return *text = "stand-in", 0; }
CUresult cuDeviceGetCount(int *count) {
    STARTED;
    return *count = standin_gpu_count, 0;
}
CUresult cuDeviceGet(CUdevice *device, int index) {
    STARTED;
    return *device = index, 0;
}
CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    return snprintf(name, size, "Stand-in %d", device), 0;
}
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    switch (which) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
            return *value = standin_gpus[device] / 10, 0;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
            return *value = standin_gpus[device] % 10, 0;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
            return *value = 1024, 0;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
            return *value = 64, 0;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
            return *value = 0x7FFFFFFF, 0;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
            return *value = 65535, 0;
        case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
            return *value = 65536, 0;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
            return *value = 132, 0;
        case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
            return *value = 2000000, 0;
        case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
            return *value = 4096, 0;
        case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
            return *value = 4096, 0;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
            return *value = 2048, 0;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
            return *value = 227 * 1024, 0;
        default:
            return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    STARTED;
    return *context = &contexts[device], 0;
}
CUresult cuCtxGetCurrent(CUcontext *context) {
    STARTED;
    return *context = depth ? stack[depth - 1] : 0, 0;
}
CUresult cuCtxGetDevice(CUdevice *device) {
    CURRENT;
    return *device = stack[depth - 1]->device, 0;
}
CUresult cuCtxPushCurrent(CUcontext context) { return stack[depth++] = context, 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { return *context = stack[--depth], 0; }
CUresult cuCtxSynchronize(void) {
    CURRENT;
    if (capture.graph) return capture.graph->broken = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return held = 0, note("{\"call\": \"synchronize\"}");
}
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
    CURRENT;
    return *value = stack[depth - 1]->stack, 0;
}
CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    CURRENT;
    if (limit != CU_LIMIT_STACK_SIZE || value > 512 * 1024) return CUDA_ERROR_INVALID_VALUE;
    return stack[depth - 1]->stack = value, 0;
}

static int is_cubin(const char *image) { return strncmp(image, ELFMAG, SELFMAG) == 0; }

static Elf64_Shdr *section(const char *image, const char *prefix, const char *name) {
    Elf64_Ehdr *header = (Elf64_Ehdr *)image;
    Elf64_Shdr *all = (Elf64_Shdr *)(image + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++) {
        const char *own = image + all[header->e_shstrndx].sh_offset + all[i].sh_name;
        if (!strncmp(own, prefix, strlen(prefix)) && !strcmp(own + strlen(prefix), name))
            return &all[i];
    }
    return NULL;
}

static Elf64_Sym *symbol(const char *image, const char *name, unsigned *index) {
    Elf64_Shdr *table = section(image, ".symtab", ""), *names = section(image, ".strtab", "");
    Elf64_Sym *all = (Elf64_Sym *)(image + table->sh_offset);
    for (*index = 0; *index < table->sh_size / sizeof *all; ++*index)
        if (!strcmp(image + names->sh_offset + all[*index].st_name, name)) return &all[*index];
    return NULL;
}

static void read_info(CUfunction function, const char *prefix, const char *name, unsigned index) {
    const char *image = function->module->image;
    Elf64_Shdr *info = section(image, prefix, name);
    for (size_t at = 0; at < info->sh_size;) {
        const unsigned char *record = (const unsigned char *)image + info->sh_offset + at;
        const unsigned *data = (const unsigned *)(record + 4);
        at += 4 + (record[0] == 4 ? *(const unsigned short *)(record + 2) : 0);
        if (record[1] == 0x2F && data[0] == index) function->registers = data[1];
        if (record[1] == 0x05) function->bound = data[0] * data[1] * data[2];
        if (record[1] == 0x17 || record[1] == 0x45) {
            function->sizes[data[1] & 0xFFFF] =
                record[1] == 0x17 ? data[2] >> 18 : data[2] & 0xFFFF;
            function->count++;
        }
    }
}

CUresult cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
    CURRENT;
    if (standin_load_status) {
        for (unsigned i = 0; i < count; i++)
            if (options[i] == CU_JIT_ERROR_LOG_BUFFER) strcpy(values[i], "the driver's own log");
        return standin_load_status;
    }
    const Elf64_Ehdr *header = image;
    size_t size = strlen(image) + 1;
    if (is_cubin(image)) {
        int sm =
            (header->e_ident[EI_ABIVERSION] == 7 ? header->e_flags : header->e_flags >> 8) & 0xFF;
        if (sm / 10 != SM / 10 || sm > SM) return CUDA_ERROR_NO_BINARY_FOR_GPU;
        size = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
    }
    CUmodule module = *out = calloc(1, sizeof *module);
    *module = (struct CUmod_st){memcpy(malloc(size), image, size), calloc(64, VARIABLE_BYTES),
                                stack[depth - 1], .id = ++module_ids};
    standin_modules++;
    return note("{\"call\": \"load\", \"form\": \"%s\"}", is_cubin(image) ? "cubin" : "ptx");
}
CUresult cuModuleUnload(CUmodule module) {
    CURRENT;
    for (CUfunction function = module->functions, next; function; function = next)
        next = function->next, free(function->name), free(function);
    free(module->image), free(module->globals), free(module);
    return standin_modules--, 0;
}
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    CURRENT;
    unsigned index = 0;
    if (!(is_cubin(module->image) ? (void *)symbol(module->image, name, &index)
                                  : strstr(module->image, name)))
        return CUDA_ERROR_NOT_FOUND;
    for (*out = module->functions; *out; *out = (*out)->next)
        if (!strcmp((*out)->name, name)) return CUDA_SUCCESS;
    CUfunction function = *out = malloc(sizeof *function);
    *function =
        (struct CUfunc_st){strdup(name), module, module->functions, 8, 0, 1024, .carveout = -1};
    module->functions = function;
    if (is_cubin(module->image)) {
        read_info(function, ".nv.info", "", index);
        read_info(function, ".nv.info.", name, index);
        Elf64_Shdr *shared = section(module->image, ".nv.shared.", name);
        if (shared && shared->sh_size) function->shared = shared->sh_size - (SM >= 90 ? 1024 : 0);
    }
    function->max_dynamic = 48 * 1024 - function->shared;
    return CUDA_SUCCESS;
}
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
    CURRENT;
    unsigned index;
    Elf64_Sym *found = symbol(module->image, name, &index);
    if (!found) return CUDA_ERROR_NOT_FOUND;
    return *address = (CUdeviceptr)module->globals + index * VARIABLE_BYTES, *size = found->st_size, 0;
}

CUresult cuLinkCreate(unsigned count, CUjit_option *options, void **values, CUlinkState *state) {
    CURRENT;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == CU_JIT_INFO_LOG_BUFFER)
            strcpy(values[i],
                   "Function properties for hungry\n    8 bytes stack frame, 4 bytes spill stores, "
                   "4 bytes spill loads");
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER && standin_load_status)
            strcpy(values[i], "the driver's own log");
        note("{\"call\": \"option\", \"key\": %d, \"value\": %zu}", options[i], (size_t)values[i]);
    }
    return *state = malloc(1), 0;
}
CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void *data, size_t size,
                       const char *name, unsigned count, CUjit_option *options, void **values) {
    return type != CU_JIT_INPUT_PTX || strlen(data) >= size ? CUDA_ERROR_INVALID_VALUE
                                                            : standin_load_status;
}
CUresult cuLinkComplete(CUlinkState state, void **cubin, size_t *size) {
    return *cubin = standin_linked, *size = standin_linked_size, 0;
}
CUresult cuLinkDestroy(CUlinkState state) { return free(state), 0; }

static int max_threads(CUfunction function) {
    int by_registers = 65536 / ((function->registers + 7) / 8 * 8) / 128 * 128;
    return by_registers < function->bound ? by_registers : function->bound;
}
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) {
    switch (which) {
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
            return *value = max_threads(function), 0;
        case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
            return *value = function->shared, 0;
        case CU_FUNC_ATTRIBUTE_NUM_REGS:
            return *value = function->registers, 0;
        default:
            return CUDA_ERROR_INVALID_VALUE;
    }
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    switch (which) {
        case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            if (value + function->shared > 227 * 1024) return CUDA_ERROR_INVALID_VALUE;
            return function->max_dynamic = value, 0;
        case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
            return function->carveout = value, 0;
        case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
            return function->large_clusters = value, 0;
        default:
            return CUDA_ERROR_INVALID_VALUE;
    }
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared) {
    int warps = (threads + 31) / 32, by_registers = 2048 / ((function->registers + 7) / 8 * 8);
    int by_shared = 228 * 1024 / (function->shared + shared + 1024);
    *blocks = MIN(MIN(32, by_shared), MIN(64, by_registers) / warps);
    return *blocks *= (int)shared <= function->max_dynamic, 0;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **arguments,
                          void **extra) {
    CURRENT;
    if (function->module->context != &contexts[stack[depth - 1]->device]) return CUDA_ERROR_INVALID_HANDLE;
    size_t threads = (size_t)c->blockDimX * c->blockDimY * c->blockDimZ;
    if (threads > 1024 || c->blockDimZ > 64 || c->gridDimY > 65535 || c->gridDimZ > 65535 ||
        (int)c->sharedMemBytes > function->max_dynamic)
        return CUDA_ERROR_INVALID_VALUE;
    if ((int)threads > max_threads(function)) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    unsigned cluster[3] = {0}, cooperative = 0, programmatic = 0;
    for (CUlaunchAttribute *attr = c->attrs; attr < c->attrs + c->numAttrs; attr++) {
        if (attr->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            memcpy(cluster, &attr->value.clusterDim, 12);
        else if (attr->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
            cooperative = attr->value.cooperative;
        else if (attr->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            programmatic = attr->value.programmaticStreamSerializationAllowed;
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    if (cluster[0] * cluster[1] * cluster[2] > 8 && !function->large_clusters)
        return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    if (cooperative && stack[depth - 1]->is_green && c->gridDimX > 16 * 32)
        return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    if (capture.graph && c->hStream == capture.stream) {
        if (capture.graph->broken) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
        return capture.graph->launches++, 0;
    }
    faulted = standin_fault;
    *clock_of(c->hStream) += 1.5 + duration_of(c, function);
    if (standin_runner && !faulted)
        faulted = standin_runner(function->name, c->gridDimX, c->blockDimX, function->bound, arguments);
    if (standin_quiet) return CUDA_SUCCESS;
    static __thread char hex[70000];
    char *end = hex;
    *end = 0;
    for (int i = 0; i < function->count; i++, end += sprintf(end, " "))
        for (int k = 0; k < function->sizes[i]; k++)
            end += sprintf(end, "%02x", ((unsigned char *)arguments[i])[k]);
    return note(
        "{\"call\": \"launch\", \"kernel\": \"%s\", \"module\": %d, \"device\": %d, "
        "\"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], \"shared\": %u, \"stream\": %zu, "
        "\"cluster\": [%u, %u, %u], \"cooperative\": %u, \"programmatic\": %u, "
        "\"carveout\": %d, \"arguments\": \"%s\"}",
        function->name, function->module->id, stack[depth - 1]->device, c->gridDimX, c->gridDimY,
        c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ, c->sharedMemBytes,
        (size_t)NAMED(c->hStream), cluster[0], cluster[1], cluster[2], cooperative, programmatic,
        function->carveout, hex);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    CURRENT;
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    if (size > 1 << 30) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (CUdeviceptr)memset(aligned_alloc(256, size + 255 & ~255), 0xAB, size);
    return standin_allocations++, 0;
}
CUresult cuMemFree(CUdeviceptr address) {
    CURRENT;
    return free((void *)address), standin_allocations--, 0;
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t size) {
    CURRENT;
    return memset((void *)to, byte, size), 0;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
    CURRENT;
    *clock_of(stream) += 40;
    return memset((void *)to, byte, size), note("{\"call\": \"fill\", \"bytes\": %zu}", size);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    CURRENT;
    return memcpy((void *)to, from, size), 0;
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    CURRENT;
    return memcpy(to, (void *)from, size), 0;
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
    CURRENT;
    return memcpy((void *)to, (void *)from, size), 0;
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return cuMemcpyHtoD(to, from, size);
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return cuMemcpyDtoH(to, from, size);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return cuMemcpyDtoD(to, from, size);
}
// The tests' made-up addresses carry their device above bit 40.
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address) {
    if (which != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL || address >> 40 > 3 || address < 0x100)
        return CUDA_ERROR_INVALID_VALUE;
    return *(int *)value = address >> 40, 0;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CURRENT;
    return *stream = malloc(8), standin_streams++, 0;
}
CUresult cuStreamDestroy(CUstream stream) {
    CURRENT;
    return free(stream), standin_streams--, 0;
}
CUresult cuStreamSynchronize(CUstream stream) {
    CURRENT;
    return note("{\"call\": \"synchronize\", \"stream\": %zu}", (size_t)stream);
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    CURRENT;
    return note("{\"call\": \"wait\", \"stream\": %zu, \"on\": %zu}", (size_t)NAMED(stream),
                (size_t)event->stream);
}
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    CURRENT;
    return held = 1, 0;
}
CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
    CURRENT;
    return *id = stream == CU_STREAM_PER_THREAD ? (size_t)gettid() : (size_t)NAMED(stream), 0;
}
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green) {
    CURRENT;
    return *green = !stream && stack[depth - 1]->is_green ? (CUgreenCtx)stack[depth - 1] : NULL, 0;
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return *status = capture.graph && stream == capture.stream, 0;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    static cuuint64_t id;
    if (!stream || capture.graph) return CUDA_ERROR_ILLEGAL_STATE;
    capture.stream = stream, capture.graph = calloc(1, sizeof *capture.graph);
    // Each copy of this library is a driver of its own in the one process.
    return capture.graph->id = (size_t)&id + ++id, standin_graphs++, 0;
}
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **nodes, size_t *count) {
    cuStreamIsCapturing(stream, status);
    if (*status) *id = capture.graph->id, *graph = capture.graph;
    return CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph graph) {
    CUuserObject held = graph->held;
    if (held && !--held->references) held->destroy(held->data), free(held);
    return free(graph), standin_graphs--, 0;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    if (!capture.graph || stream != capture.stream) return CUDA_ERROR_ILLEGAL_STATE;
    *graph = capture.graph, capture.graph = NULL;
    if (!(*graph)->broken) return CUDA_SUCCESS;
    return cuGraphDestroy(*graph), *graph = NULL, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    CURRENT;
    if (graph->held) graph->held->references++;
    return *out = memcpy(malloc(sizeof *graph), graph, sizeof *graph), standin_graphs++, 0;
}
CUresult cuGraphExecDestroy(CUgraphExec graph) { return cuGraphDestroy((CUgraph)graph); }
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    CURRENT;
    *clock_of(stream) += 1.5 + 0.5 * ((CUgraph)graph)->launches;
    return note("{\"call\": \"replay\", \"stream\": %zu, \"launches\": %d}", (size_t)NAMED(stream),
                ((CUgraph)graph)->launches);
}
CUresult cuUserObjectCreate(CUuserObject *out, void *data, CUhostFn destroy, unsigned references,
                            unsigned flags) {
    if (flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) return CUDA_ERROR_INVALID_VALUE;
    *out = malloc(sizeof **out);
    return **out = (struct CUuserObject_st){destroy, data, references}, 0;
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
    if (graph->held) return CUDA_ERROR_INVALID_VALUE;  // it has room for one
    if (flags != CU_GRAPH_USER_OBJECT_MOVE) object->references += count;
    return graph->held = object, 0;
}

// Writes its arguments as words, where the driver writes a form of its own.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *shape, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    CURRENT;
    if ((size_t)map % 64 || interleave) return CUDA_ERROR_INVALID_VALUE;
    unsigned *words = memset(map, 0, sizeof *map), items = 1;
    memcpy(words, (unsigned[]){(size_t)address, type, rank, swizzle, promotion, fill}, 24);
    for (unsigned i = 0; i < rank; items *= box[i++])
        memcpy(words + 6 + 4 * i, (unsigned[]){shape[i], i ? strides[i - 1] : 0, box[i], steps[i]},
               16);
    return items > 228 * 1024 ? CUDA_ERROR_INVALID_VALUE : 0;
}

CUresult cuTensorMapReplaceAddress(CUtensorMap *map, void *address) {
    return *(unsigned *)map = (size_t)address, (size_t)map % 64 ? CUDA_ERROR_INVALID_VALUE : 0;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { return 0; }
CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CURRENT;
    return *event = malloc(sizeof **event), standin_events++, 0;
}
CUresult cuEventDestroy(CUevent event) {
    CURRENT;
    return free(event), standin_events--, 0;
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
    CURRENT;
    event->microseconds = (*clock_of(stream))++;
    return event->stream = NAMED(stream), event->thread = gettid(), 0;
}
CUresult cuEventQuery(CUevent event) {
    CURRENT;
    int is_busy = standin_busy || (standin_busy_thread && event->thread == standin_busy_thread) ||
                  (standin_busy_stream && (size_t)event->stream == (size_t)standin_busy_stream);
    return is_busy || held ? CUDA_ERROR_NOT_READY : 0;
}
CUresult cuEventSynchronize(CUevent event) {
    CURRENT;
    return held = 0;
}
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    CURRENT;
    return *milliseconds = (end->microseconds - start->microseconds) / 1000, 0;
}
