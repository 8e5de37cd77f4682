//! The call to Subscribe, which leaves each notification as it came.

use futures_util::{Stream, StreamExt, stream};
use gnmi_proto::{SubscribeOutline, SubscribeRequest};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use prost::bytes::Bytes;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::codegen::http::Response;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

/// A whole chassis can come in one notification; gRPC's usual 4 MiB is too little.
pub const MAX_MESSAGE: usize = 32 << 20;
const SLICE: usize = 2048;

/// tonic copies each frame into a buffer that never shrinks. Whole frames would make that 32 KiB for every subscription.
fn in_slices(body: Body) -> Body {
    let slices = |frame: Result<Frame<Bytes>, Status>| match frame.map(Frame::into_data) {
        Ok(Ok(data)) => data.chunks(SLICE).map(|slice| Ok(Frame::data(data.slice_ref(slice)))).collect(),
        Ok(Err(trailers)) => vec![Ok(trailers)],
        Err(status) => vec![Err(status)],
    };
    Body::new(StreamBody::new(BodyStream::new(body).flat_map(move |frame| stream::iter(slices(frame)))))
}

pub async fn subscribe(
    channel: Channel,
    requests: Request<impl Stream<Item = SubscribeRequest> + Send + 'static>,
) -> Result<Streaming<SubscribeOutline>, Status> {
    let channel = channel.map_response(|response: Response<Body>| response.map(in_slices));
    let mut client = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE);
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let path = PathAndQuery::from_static("/gnmi.gNMI/Subscribe");
    Ok(client.streaming(requests, path, ProstCodec::default()).await?.into_inner())
}
