/* One block of doubles through parallel HDF5's collective hyperslabs, for the benchmark to load.
 * It is a library of its own because the benchmark also links the serial HDF5. */
#include <hdf5.h>

/* Returns a negative number on failure. A write makes a new file, and syncs it. */
int transfer_block(const char *path, int axes, const hsize_t *shape, const hsize_t *start,
                   const hsize_t *count, double *block, int is_write) {
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), transfer = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_all_coll_metadata_ops(access, 1);
    H5Pset_coll_metadata_write(access, 1);
    H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);

    hid_t in_file = H5Screate_simple(axes, shape, NULL), in_memory = H5Screate_simple(axes, count, NULL);
    hid_t file, dataset;
    int status;
    if (is_write) {
        hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
        H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
        file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
        dataset = H5Dcreate2(file, "u", H5T_NATIVE_DOUBLE, in_file, H5P_DEFAULT, creation, H5P_DEFAULT);
        H5Pclose(creation);
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, count, NULL);
        status = H5Dwrite(dataset, H5T_NATIVE_DOUBLE, in_memory, in_file, transfer, block);
        /* This ends in MPI_File_sync. */
        status |= H5Fflush(file, H5F_SCOPE_GLOBAL);
    } else {
        file = H5Fopen(path, H5F_ACC_RDONLY, access);
        dataset = H5Dopen2(file, "u", H5P_DEFAULT);
        H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, count, NULL);
        status = H5Dread(dataset, H5T_NATIVE_DOUBLE, in_memory, in_file, transfer, block);
    }
    H5Sclose(in_memory);
    H5Sclose(in_file);
    H5Dclose(dataset);
    H5Pclose(transfer);
    H5Pclose(access);
    return status | H5Fclose(file);
}
