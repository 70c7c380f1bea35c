# Installing and packaging. PREFIX, LIBDIR and INCLUDEDIR say where the files will be used, and DESTDIR stages them.

# The files that other builds read need an absolute prefix.
override PREFIX := $(shell realpath -ms -- $(if $(filter ~%,$(firstword $(PREFIX))),$(PREFIX),'$(PREFIX)'))
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DOCDIR ?= $(PREFIX)/share/doc/skiff
OPTIONAL_LIBRARIES := libskiff-cuda.so libskiff-dist.so

# The loader does not search other prefixes, so programs that link through pkg-config remember the folder.
comma := ,
PC_RPATH := $(if $(filter /usr,$(PREFIX)),, -Wl$(comma)-rpath$(comma)$${libdir})
# $(call fill_in,TEMPLATE,FOLDER) installs tools/packaging/TEMPLATE.in. pkg-config wants the spaces in a path escaped.
escaped = $(subst $() ,\\ ,$(1))
fill_in = sed -e 's|@PREFIX@|$(call escaped,$(PREFIX))|' -e 's|@VERSION@|$(VERSION)|' -e 's|@SOVERSION@|$(SOVERSION)|' \
	-e 's|@LIBDIR@|$(call escaped,$(subst ^$(PREFIX)/,$${prefix}/,^$(LIBDIR)))|' \
	-e 's|@INCLUDEDIR@|$(call escaped,$(subst ^$(PREFIX)/,$${prefix}/,^$(INCLUDEDIR)))|' -e 's|dir=^|dir=|' \
	-e "s|@LIB_TO_INCLUDE@|$$(realpath -ms --relative-to='$(LIBDIR)' '$(INCLUDEDIR)')|" \
	-e 's|@RPATH@|$(PC_RPATH)|' -e 's|@LIBS@|$(strip $(LIBRARY_LIBS))|' -e 's|@STATIC_LIBS@|$(strip $(STATIC_LIBS))|' \
	tools/packaging/$(1).in \
	| install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/$(2)/$(1)'
REFRESH_LOADER = $(if $(DESTDIR),:,[ "$$(id -u)" != 0 ] || ldconfig 2>/dev/null || :)

.PHONY: install uninstall package check-install
install: all ## install the libraries, headers, and pkg-config and CMake files under PREFIX
	$(call say,INST,'$(DESTDIR)$(PREFIX)')
	$(Q)for folder in '$(DESTDIR)$(INCLUDEDIR)' '$(DESTDIR)$(LIBDIR)' '$(DESTDIR)$(DOCDIR)'; do \
		(umask 022 && mkdir -p "$$folder") 2>/dev/null && [ -w "$$folder" ] || { echo "install: cannot write to $$folder;" \
			'run this as root, or add PREFIX=$$HOME/.local' >&2; exit 1; }; done
	$(Q)install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' include/skiff.h
	$(Q)install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)/skiff' include/skiff/*.h
	$(Q)install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(SHARED).$(SOVERSION) $(STATIC)
	$(Q)for name in $(OPTIONAL_LIBRARIES); do \
		[ ! -e $(BUILD)/lib/$$name ] || install -m 644 $(BUILD)/lib/$$name '$(DESTDIR)$(LIBDIR)' || exit; done
	$(Q)ln -sf libskiff.so.$(SOVERSION) '$(DESTDIR)$(LIBDIR)/libskiff.so'
	$(Q)$(call fill_in,skiff.pc,pkgconfig)
	$(Q)$(call fill_in,skiffConfig.cmake,cmake/skiff)
	$(Q)$(call fill_in,skiffConfigVersion.cmake,cmake/skiff)
	$(Q)install -D -m 644 -t '$(DESTDIR)$(DOCDIR)' LICENSE
	$(Q)$(REFRESH_LOADER)
	$(Q)[ -n '$(DESTDIR)' ] || [ "$$(pkg-config --variable=pcfiledir skiff 2>/dev/null)" -ef '$(LIBDIR)/pkgconfig' ] || \
		echo "  for pkg-config to find it: export PKG_CONFIG_PATH='$(LIBDIR)/pkgconfig'"

uninstall: ## remove what install put under PREFIX
	$(Q)rm -rf '$(DESTDIR)$(INCLUDEDIR)/skiff' '$(DESTDIR)$(LIBDIR)/cmake/skiff'
	$(Q)rm -f '$(DESTDIR)$(INCLUDEDIR)/skiff.h' '$(DESTDIR)$(DOCDIR)/LICENSE' $(foreach name,pkgconfig/skiff.pc libskiff.a \
		libskiff.so libskiff.so.$(SOVERSION) $(OPTIONAL_LIBRARIES),'$(DESTDIR)$(LIBDIR)/$(name)')
	$(Q)rmdir '$(DESTDIR)$(DOCDIR)' 2>/dev/null || :
	$(Q)$(REFRESH_LOADER)

package: all ## build a Debian package under build/
	$(Q)rm -rf $(BUILD)/package
	$(Q)$(MAKE) install DESTDIR=$(BUILD)/package PREFIX=/usr INCLUDEDIR=/usr/include DOCDIR=/usr/share/doc/skiff \
		LIBDIR=/usr/lib/$$(dpkg-architecture -qDEB_HOST_MULTIARCH)
	$(Q)loaded=$$($(LIST_LOADED)) && tools/packaging/make-deb $(BUILD)/package $(VERSION) \
		$(BUILD)/skiff_$(VERSION)_$$(dpkg --print-architecture).deb $$loaded

check-install: all ## install and package into a temporary folder, and train from there in C, C++ and Python
	@MAKE='$(MAKE)' tests/install/check $(BUILD) $(ARGS)
