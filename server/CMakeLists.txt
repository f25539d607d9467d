# All of the daemon but its list of back ends, so that the tests can link it with a longer one.
add_library(server STATIC
  control.c log.c options.c prober.c spawn.c
  front/front.c front/listener.c front/loop.c front/relay.c front/requests.c front/selection.c
  front/supervisor.c front/diagnosis.c front/probes.c
  worker/commands.c worker/fault.c worker/jobs.c worker/session.c worker/storage.c worker/worker.c
  front/kernel_list.c worker/kernels.c worker/tuning.c backends/trial.c
  backends/backend.c backends/probe.c backends/vendor.c
  backends/memory_pool.c backends/cpu/cpu_backend.c)
target_link_libraries(server PUBLIC kernels_cpu dep::jansson dep::msgpack dep::zmq Threads::Threads
                      PRIVATE proto_wire proto_types ${CMAKE_DL_LIBS})

add_executable(devd main.c backends/list.c)
target_link_libraries(devd PRIVATE server)

add_library(server_gpu STATIC
  backends/gpu/bundles.c backends/gpu/dispatch.c backends/gpu/gpu_backend.c
  backends/gpu/known_answer.c backends/gpu/loader.c backends/gpu/memory.c backends/gpu/runtime.c
  backends/cuda/cuda_backend.c backends/hip/hip_backend.c)
target_link_libraries(server_gpu PRIVATE server kernels_gpu kernels_gpu_embedded kernels_reference)
target_link_libraries(devd PRIVATE server_gpu)

add_subdirectory(backends/ascend)
