use clap::Parser;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use wire::proto::ingest_server::{Ingest, IngestServer};
use wire::proto::{EnrolReply, EnrolRequest, UploadReply};

use super::*;

/// Acknowledges everything, and passes on when each upload came and the numbers of its reports.
struct Listener(mpsc::UnboundedSender<(Instant, Vec<u16>)>);

#[tonic::async_trait]
impl Ingest for Listener {
    async fn upload(&self, request: Request<UploadRequest>) -> Result<Response<UploadReply>, Status> {
        let numbers = request.get_ref().reports.iter().map(|report| u16::from_be_bytes([report[0], report[1]]));
        self.0.send((Instant::now(), numbers.collect())).unwrap();
        Ok(Response::new(UploadReply::default()))
    }

    async fn enrol(&self, _: Request<EnrolRequest>) -> Result<Response<EnrolReply>, Status> {
        Err(Status::unimplemented("nobody enrols on loopback"))
    }
}

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    upload: crate::upload::Options,
}

#[tokio::test]
async fn a_backlog_goes_newest_first_with_a_pause_between_batches_and_a_fresh_report_goes_ahead_of_it() {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (url, (tell, mut uploads)) = (format!("http://{}", incoming.local_addr().unwrap()), mpsc::unbounded_channel());
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(IngestServer::new(Listener(tell)), incoming));

    let folder = tempfile::tempdir().unwrap();
    let state = Arc::new(State::open(folder.path()).unwrap());
    let mut spool = Spool::open(&state.spool_folder(), 1 << 20).unwrap();
    (0..600_u16).for_each(|number| spool.append(number.to_be_bytes().into()).unwrap());
    let server = Server::new(&Arguments::parse_from(["agent", "--server", &url]).upload).unwrap();
    let link = (server, Credential::load(folder.path(), None));
    let mut courier = Courier::new("host".into(), link, spool, state, watch::Sender::default());

    let (sample, sampled) = mpsc::channel(1);
    let listen = async move {
        let mut heard = Vec::new();
        while heard.len() < 5 {
            heard.push(uploads.recv().await.unwrap());
            if heard.len() == 3 {
                sample.send((600_u16.to_be_bytes().into(), AgentStatus::default())).await.unwrap();
            }
        }
        heard
    };
    let both = async { tokio::join!(courier.run(&url, sampled), listen).1 };
    let (times, batches): (Vec<_>, Vec<_>) = timeout(Duration::from_secs(60), both).await.unwrap().into_iter().unzip();

    let fresh_then_rest = [vec![85, 600], (0..85).collect()];
    assert_eq!(batches, [[598..600, 342..598, 86..342].map(Vec::from_iter).as_slice(), &fresh_then_rest].concat());
    assert!(times[2] - times[1] >= Duration::from_secs(1), "{times:?}");
}
