//! The version of everything that is installed. Changing a line installs that tool afresh.

pub const CONDA_VULKAN: &[&str] = &["mesa-lavapipe=26.2.3", "libvulkan-loader=1.4.357.0"];
pub const CONDA_VALIDATION: &str = "vulkan-validation-layers=1.4.341.0";
pub const APT_VALIDATION: &[&str] = &["vulkan-validationlayers"];
pub const APT_VULKAN: &[&str] = &["mesa-vulkan-drivers", "libvulkan1"];

pub const CONDA_PYTHON: &[&str] = &["python=3.12.15", "pip=26.2.1"];
pub const CONDA_TORCH: &[&str] = &["pytorch-cpu=2.13.0", "torchvision=0.28.0", "numpy=2.5.4"];
/// Used where there is no conda. NumPy is the last that supports Python 3.11.
pub const PIP_TORCH: &[&str] = &["torch==2.13.0", "torchvision==0.28.0", "numpy==2.4.6"];

pub const REFERENCE: &[&str] = &[
    "huggingface_hub==2.8.0",
    "mypy==2.5.0",
    // The last wheel that holds the standard's node tests.
    "onnx==1.22.0",
    "onnxruntime==1.32.0",
    "ruff==0.17.8",
    "timm==1.0.32",
    "transformers==5.27.1",
];
/// What PyTorch's newer exporter needs besides `REFERENCE`.
pub const ONNX_SCRIPT: &[&str] = &["onnxscript==0.7.2"];
/// That exporter, the model builder and ONNX Runtime's 4-bit quantiser all need this.
pub const ONNX_IR: &[&str] = &["onnx-ir==1.2.0"];
pub const GENAI: &[&str] = &["onnxruntime-genai==0.18.0"];
/// Optimum needs older versions of some of `REFERENCE`, which these hide.
pub const OPTIMUM: &[&str] = &[
    "huggingface_hub==0.36.2",
    "optimum==2.3.1",
    "optimum-onnx==0.1.0",
    "tokenizers==0.22.2",
    "transformers==4.57.6",
];
pub const DIFFUSERS: &[&str] = &["diffusers==0.35.2", "importlib-metadata==10.2.0", "zipp==4.1.2"];
/// What `OPTIMUM` and `DIFFUSERS` download with.
pub const REQUESTS: &[&str] = &[
    "certifi==2026.10.19.post1",
    "charset-normalizer==3.5.3",
    "requests==2.34.2",
    "urllib3==2.8.1",
];
pub const WEBGPU_PLUGIN: &str = "onnxruntime-ep-webgpu==0.4.0";
pub const NCNN: &[&str] = &["ncnn==1.0.20261020", "pnnx==20261020"];

pub const TRITON_CLIENT: &[&str] = &["tritonclient[http]==2.73.0"];
/// The compiler of GPU kernels, which shares only its name with the server of that client.
pub const TRITON_COMPILER: &[&str] = &["triton==3.9.0"];

pub const NVRTC12: &str = "nvidia-cuda-nvrtc-cu12==12.9.86";
pub const NVRTC13: &str = "nvidia-cuda-nvrtc==13.5.79";
/// Holds ptxas, which must be as new as the newest NVRTC to read its PTX.
pub const NVCC: &str = "nvidia-cuda-nvcc==13.5.37";
pub const NVDISASM: &str = "nvidia-cuda-nvdisasm==13.5.37";
