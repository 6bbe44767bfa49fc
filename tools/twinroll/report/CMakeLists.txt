twinroll_layer(report tools/twinroll/report train skillbank)
file(GLOB page_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} page/*.html page/*.css page/*.js)
twinroll_embed(report tools/twinroll/report/page.c ${page_files})
