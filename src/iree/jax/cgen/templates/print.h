
/* Receives what jax.debug.print writes, in pieces. Each print ends in a newline. Until this is set,
 * nothing is printed. */
typedef void @name@_print_t(void *context, const char *text);
void @name@_set_print(@name@_t *, @name@_print_t *print, void *context);
