static int loadWeights(Model *m, const char *path) {
  return refuse(m, path, "this target has no files, so pass their bytes, aligned to 64");
}
