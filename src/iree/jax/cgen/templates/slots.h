
/* There is no heap. So many instances can exist at once, each with @slot_size@ bytes of static
 * memory for its arrays. Do not create or destroy two at the same time. */
#ifndef @NAME@_INSTANCES
#define @NAME@_INSTANCES @instances@
#endif
