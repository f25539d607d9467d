# The command-line client. A command is a file here and a row of CTL_COMMANDS in command.h.
add_executable(devctl
  # The frame: the command line, the daemon to use, and the output.
  main.c command.c command_line.c help.c option.c
  local.c target.c
  farewell.c file.c progress.c report.c table.c text.c
  # Running, timing and judging ops.
  job.c matmul_spec.c measure.c remote.c room.c samples.c
  # The commands.
  bench_copy.c bench_latency.c bench_matmul.c bench_rows.c
  doctor/backends.c doctor/chart.c doctor/devices.c doctor/doctor.c
  info.c
  kernels.c tune.c
  ping.c
  recipe/case.c recipe/expected.c recipe/problem.c recipe/recipe.c recipe/rule.c recipe/solve.c
  recipe/stored.c
  test/case.c test/cases_elementwise.c test/cases_errors.c test/cases_matmul.c test/cases_memory.c
  test/cases_queue.c test/child.c test/choice.c test/interrupt.c test/ledger.c test/page.c
  test/result.c test/runner.c test/subject.c test/summary.c test/test.c test/trial.c
  test/trial_op.c test/values.c)
target_link_libraries(devctl PRIVATE kernels_limits kernels_reference devclient_static dep::jansson
                      Threads::Threads m)
