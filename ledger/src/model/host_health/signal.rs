//! What drivers and the kernel count, under names that mean the same for every driver.

use serde::Deserialize;

/// Declares an enum whose numbers are stored, with the list of its values.
macro_rules! numbered {
    ($(#[$about:meta])* $name:ident { $($(#[$each:meta])* $value:ident = $number:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($(#[$each])* $value = $number,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$value,)*];

            /// `None` for a number from a newer release.
            pub fn from_number(number: u32) -> Option<Self> {
                Self::ALL.iter().copied().find(|&value| value as u32 == number)
            }
        }

        impl From<$name> for Set {
            fn from(value: $name) -> Self {
                Self(1 << value as u32)
            }
        }
    };
}

numbered! {
    /// Something that is counted. The numbers are stored: never reuse one.
    Signal {
        PacketsIn = 0,
        PacketsOut = 1,
        /// Received packets for which the host had posted no buffer.
        RingFull = 2,
        /// Received packets that the NIC's own memory could not hold.
        NicBufferFull = 3,
        /// The driver could not allocate a receive buffer.
        NoMemory = 4,
        /// The link's `rx_dropped`, which drivers fill with any of the above and more.
        DroppedIn = 5,
        DroppedOut = 6,
        /// What the other end of a veth could not hand over. A veth books its full ring only there.
        PeerDropped = 7,
        QdiscDropped = 8,
        /// CRC, alignment and symbol errors.
        Corrupted = 9,
        PauseReceived = 10,
        PauseSent = 11,
        Reset = 12,
        /// The watchdog fired. It rises beside `Reset` and a reason, so these are never added.
        TxTimeout = 13,
        ResetForStarvation = 14,
        ResetForKeepAlive = 15,
        ResetForCompletions = 16,
        ResetForInterrupts = 17,
        ResetByDevice = 18,
        ResetForFault = 19,
        /// By a reset or by an administrator: the counter cannot tell.
        BroughtUp = 20,
        BandwidthInExceeded = 21,
        BandwidthOutExceeded = 22,
        PpsExceeded = 23,
        ConntrackExceeded = 24,
        LinkLocalExceeded = 25,
        /// A gauge.
        ConntrackAvailable = 26,
        /// Received on each queue.
        QueuePackets = 27,
        LinkLost = 28,
        // The rest are the host's and no interface's.
        BacklogDropped = 29,
        Retransmitted = 30,
        OutOfOrder = 31,
        TimedOut = 32,
        // These are an interface's again.
        /// Received frames that were longer than the interface takes.
        Oversized = 33,
        /// Received packets whose IP, TCP or UDP checksum the NIC found to be wrong.
        BadChecksum = 34,
        /// A driver's counter that is named like drops or errors, and whose cause is not known.
        Unmapped = 35,
        /// One ring was restarted while the others ran on. A program can ask for that.
        RingRestarted = 36,
        /// The link's `rx_errors`, which drivers fill with damaged frames, long ones, overruns and more.
        ErrorsIn = 37,
        /// Packets that reached the NIC, with those that it then dropped. It is kept only if it dropped them all.
        Arrived = 38,
        // The rest are of the interface's RDMA device.
        /// Received packets that a switch had marked as congested.
        RdmaMarked = 39,
        /// Notices of congestion, upon which the NIC slowed what it sends.
        RdmaSlowed = 40,
        /// The times that it sent packets again.
        RdmaResent = 41,
        RdmaOutOfSequence = 42,
        /// Received packets for which their program had posted no buffer.
        RdmaNoBuffer = 43,
        /// The same at the other end.
        RdmaPeerNotReady = 44,
        /// Transfers that failed since the other end did not answer.
        RdmaGaveUp = 45,
    }
}

numbered! {
    /// Somewhere that the agent looks. The numbers are stored: never reuse one.
    Source {
        Cores = 0,
        Softnet = 1,
        /// The run-queue wait of ksoftirqd and NAPI threads.
        PollWait = 2,
        Stacks = 3,
        KernelLog = 4,
        Sockets = 5,
        Throttling = 6,
        MemoryCgroups = 7,
        Peaks = 8,
        /// The counters that `nstat` shows.
        StackCounters = 9,
        /// The `kfree_skb` tracepoint.
        DropReasons = 10,
        /// The table of tracked connections, or that there is none.
        Conntrack = 11,
    }
}

numbered! {
    /// What a line of the kernel's log says. The numbers are stored: never reuse one.
    Event {
        /// A packet's transmission has not been completed in time. No reset need follow.
        TxOverdue = 0,
        /// So many are overdue that the device will be reset.
        TxLost = 1,
        TxTimeout = 2,
        /// The driver's poll was due and did not run.
        PollStarved = 3,
        KeepAliveLost = 4,
        InterruptLost = 5,
        DeviceFault = 6,
        ResetBegun = 7,
        ResetDone = 8,
        SoftLockup = 9,
        ConntrackFull = 10,
        NeighbourTableFull = 11,
        /// An allocation failed while packets were being received.
        NoMemoryToReceive = 12,
        /// TCP reached the top of `tcp_mem`.
        TcpOutOfMemory = 13,
        /// A packet came from an address that is not routed by the interface that it came on.
        Martian = 14,
        BadChecksum = 15,
        /// A packet was dropped for being longer than an MTU.
        OverMtu = 16,
        /// The kernel dropped packets for a reason that no rule knows. The line is shown as it is.
        OtherDrop = 17,
        LinkDown = 18,
        LinkUp = 19,
        /// The device, or the host of a virtual function, asked for a reset.
        ResetAsked = 20,
        ResetFailed = 21,
        /// The driver found that a transmit timeout came of pause frames, and reset nothing.
        PauseStorm = 22,
    }
}

numbered! {
    /// Something of the kernel's that can fill. The numbers are stored: never reuse one.
    Table {
        Conntrack = 0,
        Neighbours = 1,
        /// Its limit is where pressure begins. Both figures are 0 where the limit cannot be read, but TCP is under it.
        TcpMemory = 2,
    }
}

/// Some signals, or some sources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Set(pub u64);

impl Set {
    pub fn has(self, member: impl Into<Self>) -> bool {
        self.0 & member.into().0 != 0
    }

    pub fn add(&mut self, members: impl Into<Self>) {
        self.0 |= members.into().0;
    }

    pub fn remove(&mut self, members: impl Into<Self>) {
        self.0 &= !members.into().0;
    }
}

impl<T: Into<Self>> FromIterator<T> for Set {
    fn from_iter<I: IntoIterator<Item = T>>(members: I) -> Self {
        Self(members.into_iter().fold(0, |all, member| all | member.into().0))
    }
}

impl Signal {
    /// The reasons that a driver gives for a reset. Each reset has one.
    pub const RESET_REASONS: [Self; 6] = [
        Self::ResetForStarvation,
        Self::ResetForKeepAlive,
        Self::ResetForCompletions,
        Self::ResetForInterrupts,
        Self::ResetByDevice,
        Self::ResetForFault,
    ];

    pub fn means_reset(self) -> bool {
        matches!(self, Self::Reset | Self::TxTimeout) || Self::RESET_REASONS.contains(&self)
    }

    /// Whether its counters mean different things, so that each has rises of its own and they are never added.
    pub fn is_by_name(self) -> bool {
        self == Self::Unmapped
    }

    /// Whether it is about what the interface sends, as opposed to receives.
    pub fn is_outbound(self) -> bool {
        matches!(self, Self::PacketsOut | Self::DroppedOut | Self::QdiscDropped | Self::BandwidthOutExceeded)
            || matches!(self, Self::RdmaSlowed | Self::RdmaResent | Self::RdmaPeerNotReady | Self::RdmaGaveUp)
    }

    pub fn is_rdma(self) -> bool {
        (Self::RdmaMarked..=Self::RdmaGaveUp).contains(&self)
    }

    /// Whether a core that does not poll can make it rise.
    pub fn follows_a_stall(self) -> bool {
        self.means_reset()
            || matches!(self, Self::RingFull | Self::NicBufferFull | Self::PeerDropped | Self::BacklogDropped)
    }
}

impl Event {
    /// Whether it is the stack's own, and so need name no interface.
    pub fn is_the_hosts(self) -> bool {
        (Self::SoftLockup..=Self::OtherDrop).contains(&self)
    }

    /// Whether the device hung or failed, and so is about to be reset as a rule, or has been.
    pub fn means_reset(self) -> bool {
        self.starts_a_reset() || matches!(self, Self::ResetBegun | Self::ResetDone | Self::ResetFailed)
    }

    /// Whether it is a reason for a reset, and so comes before it.
    pub fn starts_a_reset(self) -> bool {
        matches!(self, Self::TxLost | Self::TxTimeout | Self::KeepAliveLost | Self::DeviceFault | Self::ResetAsked)
    }
}
