//! Stands in for a load balancer: passes each connection to the next replica that accepts it.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};

pub async fn balance(address: SocketAddr, replicas: Vec<SocketAddr>) {
    let listener = TcpListener::bind(address).await.expect("the proxy's address is free");
    tokio::spawn(async move {
        for turn in 0.. {
            let Ok((mut client, _)) = listener.accept().await else { continue };
            let mut replicas = replicas.clone();
            let first = turn % replicas.len();
            replicas.rotate_left(first);
            tokio::spawn(async move {
                let mut server = TcpStream::connect(&replicas[..]).await?;
                client.set_nodelay(true)?;
                server.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
}
