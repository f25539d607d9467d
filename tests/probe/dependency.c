/* Stands in for libhccl.so, which a toolkit's libraries may need and its installer may leave out.
 */
const int hccl_stand_in = 1;
