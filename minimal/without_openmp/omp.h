/* The few calls of OpenMP that skiff makes, for the team of minimal/without_openmp.c. */
#ifndef SKF_MINIMAL_WITHOUT_OPENMP_OMP_H
#define SKF_MINIMAL_WITHOUT_OPENMP_OMP_H

int omp_get_max_threads(void);
void omp_set_num_threads(int count);
int omp_in_parallel(void);

#endif
