# Clones two web servers from a vSphere template that is a stock cloud image, and sets them up.
# With VSPHERE_SERVER, VSPHERE_USER and VSPHERE_PASSWORD set: terraform init && terraform apply

terraform {
  required_providers {
    vsphere = {
      source  = "vmware/vsphere"
      version = "~> 2.14"
    }
  }
}

variable "datacenter" {
  description = "The name of the datacenter."
  type        = string
}

variable "cluster" {
  description = "The name of the cluster that runs the machines."
  type        = string
}

variable "datastore" {
  description = "The name of the datastore for their disks."
  type        = string
}

variable "network" {
  description = "The name of a network with DHCP, from which they can reach the dialhome server."
  type        = string
}

variable "template" {
  description = "The name of a template with cloud-init 21.3 or later, open-vm-tools, one SCSI disk, and its vApp options off."
  type        = string
}

locals {
  nodes    = { web1 = { role = "web" }, web2 = { role = "web" } }
  template = data.vsphere_virtual_machine.template
}

data "vsphere_datacenter" "site" {
  name = var.datacenter
}

data "vsphere_compute_cluster" "site" {
  name          = var.cluster
  datacenter_id = data.vsphere_datacenter.site.id
}

data "vsphere_datastore" "site" {
  name          = var.datastore
  datacenter_id = data.vsphere_datacenter.site.id
}

data "vsphere_network" "site" {
  name          = var.network
  datacenter_id = data.vsphere_datacenter.site.id
}

data "vsphere_virtual_machine" "template" {
  name          = var.template
  datacenter_id = data.vsphere_datacenter.site.id
}

module "dialhome" {
  source    = "../../../integrations/terraform"
  nodes     = local.nodes
  machines  = [for machine in vsphere_virtual_machine.node : machine.id]
  plan      = "${path.module}/../../web.yaml"
  bootstrap = ["guestinfo", "--format", "json"]
}

# New user-data is for a new machine, but the provider would hand it to the old one.
resource "terraform_data" "rebuild" {
  for_each         = local.nodes
  triggers_replace = sha256(module.dialhome.user_data[each.key])
}

resource "vsphere_virtual_machine" "node" {
  for_each         = local.nodes
  name             = each.key
  resource_pool_id = data.vsphere_compute_cluster.site.resource_pool_id
  datastore_id     = data.vsphere_datastore.site.id
  memory           = 2048
  extra_config     = jsondecode(module.dialhome.user_data[each.key])

  # The provider does not take these from the template by itself.
  guest_id  = local.template.guest_id
  firmware  = local.template.firmware
  scsi_type = local.template.scsi_type

  # The module does the waiting, and says why a machine has not come.
  wait_for_guest_net_timeout = 0

  clone {
    template_uuid = local.template.id
  }

  disk {
    label            = "disk0"
    size             = local.template.disks[0].size
    thin_provisioned = local.template.disks[0].thin_provisioned
    eagerly_scrub    = local.template.disks[0].eagerly_scrub
  }

  network_interface {
    network_id = data.vsphere_network.site.id
  }

  lifecycle {
    # The guest blanks its user-data. The provider would put it back, with a reboot.
    ignore_changes       = [extra_config]
    replace_triggered_by = [terraform_data.rebuild[each.key]]
  }
}
