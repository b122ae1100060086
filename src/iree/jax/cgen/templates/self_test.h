
/* Checks the weights, makes the calls that were stored at export, and compares their results with
 * JAX's. It returns 0 or an error, and leaves the instance's state as it was. */
enum { @NAME@_ERROR_SELF_TEST = 8 };
int @name@_self_test(@name@_t *);
