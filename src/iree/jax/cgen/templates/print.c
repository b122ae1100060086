/* ---- Printing ---- */

/* `kind` is NumPy's letter. `format` is for a float or a part of a complex number. An axis that is
 * longer than twice `edge` shows only so many entries at each end, if the array is large. */
typedef struct {
  char kind;
  int width;
  const char *format;
  int64_t edge, threshold;
} Style;

#ifndef @NAME@_PRINTS
#define @NAME@_PRINTS @prints@
#endif

#if @NAME@_PRINTS
#include <stdio.h>

HELPER void printText(Model *m, const char *text) {
  if (!m->hooks.print || !*text) return;
  swapFloatMode(m->callers_mode);
  m->hooks.print(m->hooks.print_context, text);
  swapFloatMode(kernelsMode);
}

static void printFloat(Model *m, const uint8_t *data, int width, const char *format) {
  float narrow = 0;
  double wide = 0;
  char text[512];
  memcpy(width == sizeof wide ? (void *)&wide : &narrow, data, (size_t)width);
  snprintf(text, sizeof text, format, width == sizeof wide ? wide : (double)narrow);
  printText(m, text);
}

static void printElement(Model *m, const uint8_t *data, const Style *style) {
  if (style->kind == 'f') {
    printFloat(m, data, style->width, style->format);
  } else if (style->kind == 'c') {
    printFloat(m, data, style->width / 2, style->format);
    printFloat(m, data + style->width / 2, style->width / 2, "%+.8gj");
  } else if (style->kind == 'b') {
    printText(m, *data ? "True" : "False");
  } else {
    uint64_t bits = 0, sign = (uint64_t)1 << (8 * style->width - 1);
    memcpy(&bits, data, (size_t)style->width);
    bool is_negative = style->kind == 'i' && bits & sign;
    printText(m, is_negative ? "-" : "");
    printText(m, inDecimal(is_negative ? 2 * sign - bits : bits, (Digits){0}));
  }
}

static void printAxes(Model *m, const uint8_t *data, const Style *style, int rank,
                      const int64_t *shape, bool is_large) {
  if (!rank) {
    printElement(m, data, style);
    return;
  }
  int64_t stride = style->width;
  for (int axis = 1; axis < rank; axis++) stride *= shape[axis];
  printText(m, "[");
  for (int64_t i = 0; i < *shape; i++) {
    printText(m, i ? " " : "");
    if (is_large && i == style->edge && *shape > 2 * style->edge) {
      printText(m, "...");
      i = *shape - style->edge - 1;
    } else {
      printAxes(m, data + i * stride, style, rank - 1, shape + 1, is_large);
    }
  }
  printText(m, "]");
}

HELPER void printArray(Model *m, const void *data, Style style, int rank, const int64_t *shape) {
  int64_t count = 1;
  for (int axis = 0; axis < rank; axis++) count *= shape[axis];
  if (m->hooks.print) printAxes(m, data, &style, rank, shape, count > style.threshold);
}

void @name@_set_print(Model *m, @name@_print_t *print, void *context) {
  if (!m) return;
  m->hooks.print = print;
  m->hooks.print_context = context;
}
#else
#define printText(...) ((void)0)
#define printArray(m, data, ...) ((void)(data))
#endif

