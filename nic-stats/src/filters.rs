//! What traffic control does on an interface.

use futures_util::TryStreamExt;
use netlink_packet_route::tc::{TcAttribute, TcFilterBpfOption, TcMessage, TcOption};

use crate::Error;
use crate::links::Netlink;

fn program_name(filter: &TcMessage) -> Option<String> {
    let options =
        filter.attributes.iter().find_map(|a| if let TcAttribute::Options(list) = a { Some(list) } else { None })?;
    let name = options.iter().find_map(|option| match option {
        TcOption::Bpf(TcFilterBpfOption::ProgName(name)) => Some(name.clone()),
        _ => None,
    });
    Some(name.unwrap_or_default())
}

impl Netlink {
    /// The clsact filters that run on receiving and on sending, in their order. One that is not BPF has no name.
    pub async fn filters(&self, index: u32) -> Result<[Vec<String>; 2], Error> {
        let request = || self.0.traffic_filter(index.cast_signed()).get();
        let mut chains = [Vec::new(), Vec::new()];
        for (chain, request) in chains.iter_mut().zip([request().ingress(), request().egress()]) {
            let filters: Vec<TcMessage> = request.execute().try_collect().await?;
            chain.extend(filters.iter().filter_map(program_name));
        }
        Ok(chains)
    }
}
