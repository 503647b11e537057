//! The program of a crate outside the workspace, and no module of this one. It runs a model on each
//! backend that its arguments name, and expects the others to be left out.

use streamloom::graph::{Builder, Graph};
use streamloom::{Backend, DType, Result, Session, Tensor};

fn layer() -> Result<Graph> {
    let mut g = Builder::new();
    let rows = g.symbol("rows");
    let x = g.input("x", DType::F32, [rows, 2.into()])?;
    let weights = g.constant(Tensor::new([2, 2], vec![1.0f32, -1.0, 2.0, 0.5])?)?;
    let product = g.matmul(x, weights)?;
    let y = g.map([product], |[product]| product.max(0.0))?;
    g.output("y", y)?;
    Ok(g.finish())
}

fn main() -> Result<()> {
    for &backend in Backend::ALL {
        let built = Session::builder().backend(backend).build(layer()?);
        if !std::env::args().any(|name| name == backend.name()) {
            assert!(built.unwrap_err().to_string().contains("feature"));
            continue;
        }
        let outputs = built?.run([("x", Tensor::new([2, 2], vec![1.0f32, 4.0, 3.0, 2.0])?)])?;
        assert_eq!(outputs["y"].as_slice::<f32>()?, [9.0, 1.0, 7.0, 0.0]);
        println!("{backend} gives the right answer");
    }

    #[cfg(all(feature = "cpu", feature = "npy", feature = "onnx"))]
    {
        let model = std::env::var("MODEL").expect("the checks name a model");
        let read = |role| streamloom::npy::read_npz(format!("{model}.{role}.npz"));
        let session = Session::builder().backend(Backend::Cpu).load(format!("{model}.onnx"))?;
        let outputs = session.run(read("inputs")?)?;
        for (name, expected) in read("expected")? {
            assert_eq!(outputs[&name], expected, "{name}");
        }
        println!("so does an ONNX file");
    }
    Ok(())
}
