add_subdirectory(devctl)
