/* Tracks a point with the Kalman filter of ../kalman.py.
 *
 *   iree-jax export examples/kalman.py:Kalman --format c -o out/kalman
 *   cc -O2 -s -Iout examples/c/track.c out/kalman.c out/kalman_kernels.o -lm -o track
 */
#include <stdio.h>
#include <stdlib.h>

#include "kalman.h"

static float noise(void) { return (float)rand() / (float)RAND_MAX - 0.5f; }

int main(void) {
  kalman_error_t error;
  kalman_t *tracker = kalman_create_from_file(NULL, &error);
  if (!tracker) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  const float velocity[2] = {2, -1}, dt = 0.1f;
  float estimate[4];
  int status = 0;
  for (int tick = 0; tick < 200 && !status; tick++) {
    float time = (float)tick * dt;
    float measured[2] = {velocity[0] * time + noise(), velocity[1] * time + noise()};
    status = kalman_step(tracker, measured, estimate);
  }
  if (status)
    fprintf(stderr, "%s\n", kalman_last_error(tracker)->message);
  else
    printf("The velocity is about (%.1f, %.1f).\n", estimate[2], estimate[3]);
  kalman_destroy(tracker);
  return status;
}
