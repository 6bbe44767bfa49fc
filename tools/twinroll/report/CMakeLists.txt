add_library(report INTERFACE)
