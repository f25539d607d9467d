#include "kernels/cpu/matmul/names.h"

#include <pthread.h>
#include <stdio.h>

typedef struct {
    _Atomic bool written;
    char text[47];
} name_t;

const char *dev_gemm_name(dev_dtype_t a, dev_dtype_t b, dev_gemm_path_id_t path, dev_isa_t isa)
{
    static const char *const paths[DEV_PATH_END] = {"blocked", "dot", "axpy", "tiny"};
    static name_t names[DEV_ISA_END][DEV_DTYPE_END][DEV_DTYPE_END][DEV_PATH_END];
    static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;

    name_t *name = &names[isa][a][b][path];
    if (!atomic_load(&name->written)) {
        pthread_mutex_lock(&writing);
        if (!atomic_load(&name->written))
            snprintf(name->text, sizeof name->text, "%s%s%s_%s_%s", dev_dtype_name(a),
                     a == b ? "" : "_", a == b ? "" : dev_dtype_name(b), paths[path],
                     dev_isa_name(isa));
        atomic_store(&name->written, true);
        pthread_mutex_unlock(&writing);
    }
    return name->text;
}
