fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=covey");
    let files = ["guest", "hub", "ledger", "peer", "recipe", "usage", "worker"]
        .map(|name| format!("covey/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    tonic_prost_build::configure()
        .build_client(cfg!(feature = "grpc"))
        .build_server(cfg!(feature = "grpc"))
        .boxed(".covey.v1.ToPeer.body.assignment")
        .boxed(".covey.v1.FromPeer.body.hello")
        .boxed(".covey.v1.FromPeer.body.node_status")
        .boxed(".covey.v1.ToPeer.body.redirect")
        .boxed(".covey.v1.ToPeer.body.push")
        .bytes(".")
        .btree_map(".")
        .compile_fds(descriptors)?;
    Ok(())
}
