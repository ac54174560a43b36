// cuBLAS matmuls, emulated with loops over column-major matrices. cuBLASLt descriptors need no GPU, so the real library
// creates and validates them.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <curand.h>

#include <vector>

#include "emulator.h"

using namespace emulator;

struct cublasContext { cudaStream_t stream; };

namespace {

struct Matrix {
    const float* values;
    size_t rows, columns, leading;
    bool is_transposed = false;

    float get_element(size_t row, size_t column) const {
        return is_transposed ? values[row * leading + column] : values[column * leading + row];
    }

    bool is_valid() const {
        return is_on_device(values) && rows && columns && leading >= (is_transposed ? columns : rows);
    }
};

// Computes d = relu(alpha·a·b + beta·c + bias), with one bias per row.
struct Gemm {
    Matrix a, b, c, d;
    float alpha, beta;
    cublasComputeType_t compute;
    const float* bias = nullptr;
    bool relu = false;

    bool is_valid() const {
        bool shapes_agree = a.columns == b.rows && a.rows == d.rows && b.columns == d.columns && c.rows == d.rows &&
                            c.columns == d.columns;
        return shapes_agree && a.is_valid() && b.is_valid() && c.is_valid() && d.is_valid();
    }

    void operator()() const {
        running = "a matmul";
        auto round_operand = [&](float value) { return compute == CUBLAS_COMPUTE_32F ?
            value : from_bf16(to_bf16(value)); };
        std::vector<float> left(a.rows * a.columns), sums(a.rows);
        for (size_t index = 0; index < left.size(); index++) {
            left[index] = round_operand(a.get_element(index % a.rows, index / a.rows));
        }
        for (size_t column = 0; column < d.columns; column++) {
            std::fill(sums.begin(), sums.end(), 0.0f);
            for (size_t inner = 0; inner < a.columns; inner++) {
                float right = round_operand(b.get_element(inner, column));
                for (size_t row = 0; row < a.rows; row++) sums[row] += left[inner * a.rows + row] * right;
            }
            for (size_t row = 0; row < a.rows; row++) {
                float value =
                    alpha * sums[row] + (beta ? beta * c.get_element(row, column) : 0) + (bias ? bias[row] : 0);
                const_cast<float*>(d.values)[column * d.leading + row] = relu && value < 0 ? 0 : value;
            }
        }
    }
};

template <typename T, typename Getter, typename Descriptor, typename Name>
T read_attribute(Getter get, Descriptor descriptor, Name name) {
    T value;
    size_t written;
    require(get(descriptor, name, &value, sizeof value, &written) == CUBLAS_STATUS_SUCCESS,
            "cannot read an attribute of a cuBLASLt descriptor");
    return value;
}

Matrix make_matrix(const void* values, cublasLtMatrixLayout_t layout, int32_t operation = CUBLAS_OP_N) {
    auto get = cublasLtMatrixLayoutGetAttribute;
    require(read_attribute<uint32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE) == CUDA_R_32F, "only f32 is emulated");
    size_t rows = read_attribute<uint64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
    size_t columns = read_attribute<uint64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
    if (operation == CUBLAS_OP_T) std::swap(rows, columns);
    size_t leading = read_attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD);
    return {static_cast<const float*>(values), rows, columns, leading, operation == CUBLAS_OP_T};
}

}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return *handle = nullptr, CUBLAS_STATUS_SUCCESS; }

// The returned algorithm stores the declared alignments of A, B, C and D. To test the fallback path, `count` is 0 if
// the compute type has reduced precision and `a_layout` has 5 rows.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a_layout,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
    auto compute = read_attribute<int32_t>(cublasLtMatmulDescGetAttribute, operation,
        CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
    results[0] = {}, *count = compute == CUBLAS_COMPUTE_32F || make_matrix(nullptr, a_layout).rows != 5;
    for (int operand = 0; operand < 4; operand++) {
        auto name = cublasLtMatmulPreferenceAttributes_t(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + operand);
        results[0].algo.data[operand] = read_attribute<uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference,
            name);
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t, cudaStream_t stream) {
    auto get_attribute = [&](auto name) { return read_attribute<int32_t>(cublasLtMatmulDescGetAttribute, operation,
        name); };
    int32_t epilogue = get_attribute(CUBLASLT_MATMUL_DESC_EPILOGUE);
    auto bias = read_attribute<const float*>(cublasLtMatmulDescGetAttribute, operation,
        CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    Gemm gemm = {make_matrix(a, a_layout, get_attribute(CUBLASLT_MATMUL_DESC_TRANSA)),
                       make_matrix(b, b_layout, get_attribute(CUBLASLT_MATMUL_DESC_TRANSB)),
                       make_matrix(c, c_layout),
                       make_matrix(d, d_layout),
                       *static_cast<const float*>(alpha),
                       *static_cast<const float*>(beta),
                       cublasComputeType_t(get_attribute(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE)),
                       epilogue & CUBLASLT_EPILOGUE_BIAS ? bias : nullptr,
                       (epilogue & CUBLASLT_EPILOGUE_RELU) != 0};
    const uint64_t* alignment = algorithm->data;
    bool is_aligned = uintptr_t(a) % alignment[0] == 0 && uintptr_t(b) % alignment[1] == 0 &&
                      uintptr_t(c) % alignment[2] == 0 && uintptr_t(d) % alignment[3] == 0 &&
                      uintptr_t(gemm.bias) % alignment[3] == 0 && uintptr_t(workspace) % 256 == 0;
    auto get = cublasLtMatrixLayoutGetAttribute;
    auto advance = [=](Matrix& matrix, cublasLtMatrixLayout_t layout) {
        matrix.values += read_attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    };
    for (int item = 0; item < read_attribute<int32_t>(get, d_layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT); item++) {
        require(gemm.is_valid() && is_aligned, "a matmul has invalid shapes, strides or alignment");
        submit(stream, gemm);
        advance(gemm.a, a_layout), advance(gemm.b, b_layout), advance(gemm.c, c_layout), advance(gemm.d, d_layout);
    }
    return CUBLAS_STATUS_SUCCESS;
}

// The remaining functions are called only by candle.

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return *handle = new cublasContext{}, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return delete handle, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return handle->stream = stream, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m,
                                          int n, int k, const void* alpha, const void* a, cudaDataType type, int lda,
                                          long long stride_a, const void* b, cudaDataType, int ldb, long long stride_b,
                                          const void* beta, void* c, cudaDataType, int ldc, long long stride_c,
                                          int count, cublasComputeType_t compute, cublasGemmAlgo_t) {
    require(type == CUDA_R_32F, "only f32 is emulated");
    for (int item = 0; item < count; item++) {
        auto create_matrix = [=](const void* values, long long stride, size_t rows, size_t columns, size_t leading,
                      int operation) {
            return Matrix{static_cast<const float*>(values) + item * stride, rows, columns, leading,
                          operation == CUBLAS_OP_T};
        };
        Matrix target = create_matrix(c, stride_c, m, n, ldc, CUBLAS_OP_N);
        Gemm gemm = {create_matrix(a, stride_a, m, k, lda, on_a), create_matrix(b, stride_b, k, n, ldb, on_b), target,
        target, *static_cast<const float*>(alpha), *static_cast<const float*>(beta), compute};
        if (!gemm.is_valid()) return CUBLAS_STATUS_INVALID_VALUE;
        submit(handle->stream, gemm);
    }
    return CUBLAS_STATUS_SUCCESS;
}

curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t) {
    return *generator = nullptr, CURAND_STATUS_SUCCESS;
}
curandStatus_t curandSetStream(curandGenerator_t, cudaStream_t) { return CURAND_STATUS_SUCCESS; }
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t, unsigned long long) {
    return CURAND_STATUS_SUCCESS;
}
