#pragma once

#include <cublasLt.h>

namespace foveal::cuda {

/// The functions of cuBLASLt that foveal calls. The library is opened at run time, so that the
/// program also starts where it is missing.
struct CublasLibrary {
  decltype(&cublasLtCreate) create;
  decltype(&cublasLtDestroy) destroy;
  decltype(&cublasLtGetStatusString) status_string;
  decltype(&cublasLtMatmulDescCreate) create_operation;
  decltype(&cublasLtMatmulDescDestroy) destroy_operation;
  decltype(&cublasLtMatmulDescSetAttribute) set_operation;
  decltype(&cublasLtMatrixLayoutCreate) create_layout;
  decltype(&cublasLtMatrixLayoutDestroy) destroy_layout;
  decltype(&cublasLtMatmulPreferenceCreate) create_preference;
  decltype(&cublasLtMatmulPreferenceDestroy) destroy_preference;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference;
  decltype(&cublasLtMatmulAlgoGetHeuristic) choose_algorithms;
  decltype(&cublasLtMatmul) multiply;
};

/// Opens the library on first use. Throws LoadError saying what to install if it cannot.
const CublasLibrary& cublas();

}  // namespace foveal::cuda
