# Prepares a Debian or Ubuntu machine on x86-64 for kubeadm, with no shell. So `dialhome drift` can check all of it.
#
#   dialhome apply examples/node.yaml --var admin_key="$(cat ~/.ssh/id_ed25519.pub)" --var data_disk=/dev/vdb
name: node
target: ${{ vars.target }}
vars:
  target: all
  admin_key: ""
  data_disk: "" # an empty disk for images and containers
  api_address: 10.0.0.10
  kubernetes_repository: https://pkgs.k8s.io/core:/stable:/v1.33/deb
  kubernetes_version: 1.33.2-1.1
  helm_url: https://get.helm.sh/helm-v3.17.3-linux-amd64.tar.gz
  helm_sha256: ee88b3c851ae6466a3de507f7be73fe94d54cbf2987cbaa3d1a3832ea331f2cd
steps:
  - wait: { cloud_init: true }
  - hostname: ${{ node.name }}
  - package: [ca-certificates, sudo, tzdata]
  - timezone: Etc/UTC
  - name: hosts
    block:
      path: /etc/hosts
      name: cluster
      text: |
        127.0.1.1 ${{ node.name }}
        ${{ vars.api_address }} kubernetes-api

  - group: operators
  - name: admin
    account: { name: kube, groups: [operators], ssh_keys: "${{ vars.admin_key }}", sudo: true }
    if: vars.admin_key != ""

  - kernel_module: [overlay, br_netfilter]
  - name: forwarding
    sysctl:
      net.ipv4.ip_forward: 1
      net.bridge.bridge-nf-call-iptables: 1
      net.bridge.bridge-nf-call-ip6tables: 1
  - swap: false
  - name: open files
    line: { path: /etc/security/limits.conf, match: '^\*\s+soft\s+nofile\s', text: "* soft nofile 65536", before: ^# End of file }
  - name: data disk
    mount: { path: /var/lib/containerd, device: "${{ vars.data_disk }}", format: true, options: [noatime, nofail] }
    if: vars.data_disk != ""

  - package: containerd
  - name: containerd's config
    file:
      path: /etc/containerd/config.toml
      content: |
        version = 2
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = { SystemdCgroup = true }
  - name: containerd runs
    service: { name: containerd, state: started, enabled: true, restart_on: containerd's config }

  - repository:
      name: kubernetes
      url: ${{ vars.kubernetes_repository }}/
      suite: /
      key: ${{ vars.kubernetes_repository }}/Release.key
  - name: kubernetes packages
    package: { name: [kubelet, kubeadm, kubectl], version: "${{ vars.kubernetes_version }}", hold: true }
  - unpack: { url: "${{ vars.helm_url }}", sha256: "${{ vars.helm_sha256 }}", to: /opt/helm, strip: 1 }
  - name: helm
    link: { path: /usr/local/bin/helm, to: /opt/helm/helm }
