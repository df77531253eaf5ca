//! Detection, on machines made of folders.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use rccl_topo::{
    Description, Detector, Dialect, Error, Job, JobGpu, JobPort, LinkKind, Shape, Topology,
};
use tempfile::TempDir;

use crate::support::{FOUR_GPUS, gpu_path, nic_path, topology, topology_with};

struct Machine(TempDir);

impl Machine {
    /// Shows nothing, like the tightest container.
    fn bare() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Two sockets. The first has a switch with a GPU and a NIC, the second a GPU on eight lanes.
    fn metal() -> Self {
        let machine = Self::bare();
        machine.write("proc/cpuinfo", "processor\t: 0\nvendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\nmodel name\t: EPYC\n");
        machine.write("sys/devices/system/node/online", "0-1");
        machine.write("sys/devices/system/node/node0/cpumap", "00ff");
        machine.device("10:01.1/11:00.0/12:00.0/13:00.0", "0x120000", 0);
        let nic = machine.device("10:01.1/11:00.0/12:01.0/14:00.0", "0x020700", 0);
        let gpu = machine.device("20:01.1/23:00.0", "0x120000", 1);
        machine.write(gpu.with_file_name("max_link_width"), "8");

        machine.link("sys/class/infiniband/mlx5_0/device", &nic);
        machine.write("sys/class/infiniband/mlx5_0/sys_image_guid", "00ab:0000:0000:00cd");
        for (port, state) in [(1, "4: ACTIVE"), (2, "1: DOWN")] {
            let folder = PathBuf::from(format!("sys/class/infiniband/mlx5_0/ports/{port}"));
            machine.write(folder.join("state"), state);
            machine.write(folder.join("rate"), "200 Gb/sec (4X HDR)");
        }
        machine
    }

    /// Node 0 is a CPU. The GPUs come in the opposite order of their buses.
    fn with_kfd(self) -> Self {
        let nodes = PathBuf::from("sys/class/kfd/kfd/topology/nodes");
        self.write(nodes.join("0/properties"), "simd_count 0\nvendor_id 0\n");
        for (node, bus) in [(1, 0x23), (2, 0x13)] {
            let gpu = "simd_count 416\nsimd_per_cu 4\ngfx_target_version 90010\nvendor_id 4098";
            self.write(
                nodes.join(format!("{node}/properties")),
                &format!("{gpu}\nlocation_id {}\ndomain 0", bus << 8),
            );
            let peer = 3 - node;
            for (link, (kind, to, weight)) in
                [(2, 0, 20), (11, peer, 15), (11, peer, 30)].iter().enumerate()
            {
                let text = format!(
                    "type {kind}\nnode_to {to}\nweight {weight}\nmin_bandwidth 50000\nmax_bandwidth 100000"
                );
                self.write(nodes.join(format!("{node}/io_links/{link}/properties")), &text);
            }
        }
        self
    }

    fn with_nvml(self) -> Self {
        let library = self.path("usr/lib/libnvidia-ml.so.1");
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "--crate-type=cdylib", "tests/machines/nvml.rs", "-o"]);
        assert!(rustc.arg(library).status().unwrap().success());
        self
    }

    /// A PCIe 5 device and the bridges that lead to it.
    fn device(&self, chain: &str, class: &str, numa: i32) -> PathBuf {
        let mut folder = PathBuf::from("sys/devices/pci0000:00");
        for id in chain.split('/').map(|id| format!("0000:{id}")) {
            folder.push(&id);
            self.write(folder.join("class"), "0x060400");
            self.write(folder.join("numa_node"), &numa.to_string());
            self.write(folder.join("max_link_speed"), "32.0 GT/s");
            self.write(folder.join("max_link_width"), "16");
            self.link(&format!("sys/bus/pci/devices/{id}"), &folder);
        }
        self.write(folder.join("class"), class);
        folder
    }

    fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, file: impl AsRef<Path>, text: &str) {
        fs::write(self.path(file), format!("{text}\n")).unwrap();
    }

    fn link(&self, name: &str, target: &Path) {
        if !self.path(name).exists() {
            symlink(self.path(target), self.path(name)).unwrap();
        }
    }

    fn whole(&self) -> Job {
        Detector::under(&self.0).whole_machine()
    }

    fn describe(&self, job: &Job, xml: Option<&str>) -> Result<Description, Error> {
        let file = xml.inspect(|xml| self.write("given.xml", xml)).map(|_| self.path("given.xml"));
        Detector::under(&self.0).describe(job, file.as_deref())
    }

    /// Also checks that the dump is whole, and gives the same machine.
    fn topology(&self, job: &Job, xml: Option<&str>) -> Topology {
        let description = self.describe(job, xml).unwrap();
        let (direct, dumped) =
            (topology_with(&description, ""), topology(&description.to_string(), ""));
        assert_eq!((direct.nodes(), direct.links()), (dumped.nodes(), dumped.links()));
        assert_eq!(dumped.gaps(), [""; 0]);
        direct
    }
}

/// A rank on each of these buses, and one port.
fn job(arch: &str, buses: &[u8], port: &str) -> Job {
    let mut job = Job::default();
    for (rank, &bus) in buses.iter().enumerate() {
        job.gpus.push(JobGpu::new(
            rank,
            usize::from(bus >> 4),
            rccl_topo::BusId::new(0, bus, 0, 0),
            arch,
        ));
    }
    job.ports.push(JobPort::new(0, port));
    job
}

#[test]
fn an_amd_machine_is_described_in_rccls_format() {
    let machine = Machine::metal().with_kfd();
    let expected = r#"<system version="2">
  <cpu numaid="0" affinity="00ff" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:11:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:13:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="104" gcn="gfx90a" arch="38911" rank="0" gdr="1">
          <xgmi target="0000:23:00.0" count="2" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:14:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_0" dev="0" speed="200000" port="1" guid="0xab0000000000cd" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:23:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="8">
      <gpu dev="1" sm="104" gcn="gfx90a" arch="38911" rank="1" gdr="1">
        <xgmi target="0000:13:00.0" count="2" tclass="0x120000"/>
      </gpu>
    </pci>
  </cpu>
</system>
"#;
    assert_eq!(machine.describe(&machine.whole(), None).unwrap().to_string(), expected);
    let topology = machine.topology(&machine.whole(), None);
    assert_eq!([gpu_path(&topology, 0, 1), nic_path(&topology, 0, 0)], ["XGMI 72", "PIX 25*"]);
}

#[test]
fn a_link_that_one_gpu_does_not_report_is_left_out() {
    let machine = Machine::metal().with_kfd();
    fs::remove_dir_all(machine.path("sys/class/kfd/kfd/topology/nodes/1/io_links")).unwrap();
    assert_eq!(gpu_path(&machine.topology(&machine.whole(), None), 0, 1), "SYS 16");
}

#[test]
fn nvml_gives_the_links_where_sysfs_shows_nothing() {
    let machine = Machine::bare().with_nvml();
    let topology = machine.topology(&machine.whole(), None);
    assert_eq!((topology.dialect(), &*topology.gpus()[1].arch), (Dialect::Nccl, "sm_90"));
    let links = topology.links().iter().filter(|link| link.from == topology.gpus()[0].node);
    let expected = [
        (LinkKind::Pcie, 48.0),
        (LinkKind::Gpu, 41.2),
        (LinkKind::Gpu, 82.4),
        (LinkKind::C2c, 450.0),
    ];
    assert_eq!(links.map(|link| (link.kind, link.bw)).collect::<Vec<_>>(), expected);
}

#[test]
fn a_machine_that_shows_nothing_still_gives_every_rank_a_nic() {
    for arch in ["gfx942:sramecc+:xnack-", "sm_90"] {
        let topology = Machine::bare().topology(&job(arch, &[0x13, 0x23], "eth0"), None);
        assert_eq!([gpu_path(&topology, 0, 1), nic_path(&topology, 1, 0)], ["PHB 12", "PHB 1.25"]);
        assert!(arch.starts_with(&topology.gpus()[0].arch));
    }
    assert!(Machine::bare().topology(&Job::default(), None).nodes().is_empty());
}

#[test]
fn ranks_may_share_a_gpu() {
    let topology =
        Machine::metal().with_kfd().topology(&job("gfx90a", &[0x13, 0x23, 0x13], "mlx5_0"), None);
    assert_eq!([gpu_path(&topology, 0, 2), gpu_path(&topology, 2, 1)], ["LOC 5000", "XGMI 72"]);
    assert_eq!((topology.shape(), &topology.rings()[0].order), (Shape::FullMesh, &vec![0, 2, 1]));
}

#[test]
fn without_rdma_the_real_interfaces_that_are_up_are_used() {
    let machine = Machine::bare();
    for (name, state) in [("lo", "unknown"), ("docker0", "up"), ("eth0", "up"), ("eth1", "down")] {
        machine.write(format!("sys/class/net/{name}/operstate"), state);
        machine.write(format!("sys/class/net/{name}/speed"), "-1");
    }
    let virtio = machine.device("00:03.0", "0x020000", -1).join("virtio2");
    machine.write(virtio.join("vendor"), "0x1af4");
    machine.link("sys/class/net/eth0/device", &virtio);
    machine.write("sys/devices/system/node/online", "0");

    let dump = machine.describe(&machine.whole(), None).unwrap().to_string();
    assert_eq!(machine.whole().ports, [JobPort::new(0, "eth0")]);
    for part in ["numaid=\"0\"", "busid=\"0000:00:03.0\"", "speed=\"10000\""] {
        assert!(dump.contains(part), "{dump} lacks {part}");
    }
}

#[test]
fn a_vendors_skeleton_restores_the_tree_that_a_guest_cannot_see() {
    let skeleton = r#"<system version="1">
      <cpu numaid="0">
        <pci busid="ffff:ff:01.0" link_speed="16 GT/s">
          <pci busid="0000:23:00.0" link_speed="16 GT/s"/>
          <pci busid="0000:14:00.0"/>
          <pci busid="0000:33:00.0" class="0x030200"/>
        </pci>
      </cpu>
      <cpu numaid="7"><pci busid="0000:43:00.0"/></cpu>
    </system>"#;
    let machine = Machine::metal();
    let mut job = job("sm_90", &[0x23], "mlx5_0");
    job.ports[0].gdr = true;
    assert_eq!(nic_path(&machine.topology(&job, None), 0, 0), "SYS 16");

    let given = machine.topology(&job, Some(skeleton));
    // The place and the speed are the file's, and the eight lanes are detected.
    assert_eq!((&*nic_path(&given, 0, 0), given.nodes().len()), ("PIX 12*", 4));

    machine.write("var/run/nvidia-topologyd/virtualTopology.xml", skeleton);
    assert_eq!(machine.topology(&job, None).nodes(), given.nodes());
}

#[test]
fn a_whole_file_is_cut_down_to_the_job_and_takes_its_ranks() {
    let topology =
        Machine::bare().topology(&job("gfx942", &[0xa3, 0x23], "mlx5_2"), Some(FOUR_GPUS));
    assert_eq!(
        topology.gpus().iter().map(|gpu| (gpu.rank, gpu.dev)).collect::<Vec<_>>(),
        [(1, 1), (0, 3)]
    );
    assert_eq!([gpu_path(&topology, 0, 1), nic_path(&topology, 1, 0)], ["XGMI 48", "PIX 48*"]);
    assert_eq!(topology.ports().len(), 1);
}

#[test]
fn a_poor_file_works_or_is_named() {
    let (machine, job) = (Machine::metal().with_kfd(), job("gfx90a", &[0x13, 0x23], "mlx5_0"));
    let detected = machine.describe(&job, None).unwrap().to_string();
    let sockets: String = (0..2000).map(|numa| format!("<cpu numaid=\"{numa}\"/>")).collect();
    let wrapped = |content: &str| format!("<system version=\"2\">{content}</system>");

    let absent = Detector::under(&machine.0).describe(&job, Some(&machine.path("absent.xml")));
    assert_eq!(absent.unwrap().to_string(), detected);
    assert_eq!(machine.describe(&job, Some(&wrapped(&sockets))).unwrap().to_string(), detected);

    let bare_cpu = r#"<cpu numaid="2000"><pci busid="0000:13:00.0"/></cpu>"#;
    for xml in [wrapped(bare_cpu), wrapped(&(sockets + bare_cpu))] {
        assert_eq!(nic_path(&machine.topology(&job, Some(&xml)), 0, 0), "SYS 16");
    }
    for (xml, fault) in
        [("", "the file is empty"), ("<system version=\"2\"><cpu numa", "tag not closed")]
    {
        let message = machine.describe(&job, Some(xml)).unwrap_err().to_string();
        assert!(message.contains("given.xml, line 1") && message.contains(fault), "{message}");
    }
}
