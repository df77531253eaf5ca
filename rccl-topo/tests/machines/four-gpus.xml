<!-- An invented machine: a full mesh, with one GPU on eight lanes and no NIC on the second socket. -->
<system version="2">
  <cpu numaid="0" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:11:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:13:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="304" gcn="gfx942" arch="38911" rank="0" gdr="1">
          <xgmi target="0000:23:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:93:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:a3:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:14:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_0" dev="0" speed="400000" port="1" guid="0xa0" gdr="1"/>
        </nic>
      </pci>
      <pci busid="0000:15:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_1" dev="1" speed="400000" port="1" guid="0xb0" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:21:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:23:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="304" gcn="gfx942" arch="38911" rank="1" gdr="1">
          <xgmi target="0000:13:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:93:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:a3:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:24:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_2" dev="2" speed="400000" port="1" guid="0xc0" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:91:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:93:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="2" sm="304" gcn="gfx942" arch="38911" rank="2" gdr="1">
          <xgmi target="0000:13:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:23:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:a3:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:a3:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="8">
        <gpu dev="3" sm="304" gcn="gfx942" arch="38911" rank="3" gdr="1">
          <xgmi target="0000:13:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:23:00.0" count="1" tclass="0x120000"/>
          <xgmi target="0000:93:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
    </pci>
  </cpu>
</system>
